rule_files:
  - ../deploy/alerts.yml
evaluation_interval: 1m

tests:
  - name: a healthy store with a standby, a burst that drains and a retention that fills raises nothing
    interval: 1m
    input_series:
      - { series: 'spoolgc_database_up{job="shop",instance="a"}', values: 1x180 }
      - { series: 'spoolgc_database_up{job="shop",instance="b"}', values: 1x30 0x150 }
      - { series: 'spoolgc_collector_stalled{job="shop"}', values: 0x50 1x2 0x130 }
      - {
          series: 'spoolgc_holder_messages{job="shop",holder="billing",kind="subscription"}',
          values: 0x60 50000-5000x10 0x110,
        }
      - {
          series: 'spoolgc_holder_messages{job="shop",holder="retention:orders",kind="retention"}',
          values: 0+1000x180,
        }
      - { series: 'spoolgc_collectable_messages{job="shop"}', values: 200x60 90000x10 200x110 }
      - { series: 'spoolgc_subscription_stopped{job="shop",holder="billing"}', values: 0x60 1x2 0x120 }
      - { series: 'spoolgc_suspended_deliveries{job="shop"}', values: 0x180 }
      - { series: 'spoolgc_check_findings{job="shop"}', values: 0x180 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 3h, exp_samples: [] }

  - name: a stalled collector, and one whose database is down
    interval: 1m
    input_series:
      - { series: 'spoolgc_collector_stalled{job="shop"}', values: 0x5 1x20 }
      - { series: 'spoolgc_database_up{job="mail"}', values: 1x5 0x20 }
    alert_rule_test:
      - { alertname: SpoolgcCollectorStalled, eval_time: 8m, exp_alerts: [] }
      - alertname: SpoolgcCollectorStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: &stalled
              summary: No pass of the collector is succeeding, so nothing is deleted. Run spoolgc report.
          - { exp_labels: { job: mail, severity: critical }, exp_annotations: *stalled }

  - name: a report that fails, and one whose database is down
    interval: 1m
    input_series:
      - { series: 'spoolgc_report_up{job="shop"}', values: 0x20 }
      - { series: 'spoolgc_database_up{job="shop"}', values: 1x20 }
      - { series: 'spoolgc_report_up{job="mail"}', values: 0x20 }
      - { series: 'spoolgc_database_up{job="mail"}', values: 0x20 }
    alert_rule_test:
      - alertname: SpoolgcReportFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations:
              summary: The database answers, but the store's figures cannot be read, so the other alerts are blind. Run spoolgc report.

  - name: a subscription that has stopped, as two daemons report it, until its consumer is back
    interval: 1m
    input_series:
      - {
          series: 'spoolgc_subscription_stopped{job="shop",instance="a",holder="billing"}',
          values: 0x5 1x20 0x10,
        }
      - {
          series: 'spoolgc_subscription_stopped{job="shop",instance="b",holder="billing"}',
          values: 0x5 1x20 0x10,
        }
      - { series: 'spoolgc_subscription_stopped{job="shop",instance="a",holder="mail"}', values: 0x40 }
    alert_rule_test:
      - { alertname: SpoolgcSubscriptionStopped, eval_time: 8m, exp_alerts: [] }
      - alertname: SpoolgcSubscriptionStopped
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: shop, holder: billing, severity: critical }
            exp_annotations:
              summary: The subscription billing has work and has stopped taking it. Run spoolgc subscriptions.
      - { alertname: SpoolgcSubscriptionStopped, eval_time: 30m, exp_alerts: [] }

  - name: a long pause
    interval: 1m
    input_series:
      - { series: 'spoolgc_collector_paused{job="shop"}', values: 1x40 }
    alert_rule_test:
      - { alertname: SpoolgcCollectorPaused, eval_time: 20m, exp_alerts: [] }
      - alertname: SpoolgcCollectorPaused
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations:
              summary: A replica or flow control has held the collector back for long. Run spoolgc report.

  - name: the last daemon is gone
    interval: 1m
    input_series:
      - { series: 'spoolgc_database_up{job="shop"}', values: 1x10 stale }
    alert_rule_test:
      - alertname: SpoolgcDaemonAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: No daemon of this store answers. Start spoolgc daemon. }

  - name: a backlog and garbage that keep growing
    interval: 1m
    input_series:
      - {
          series: 'spoolgc_holder_messages{job="shop",holder="billing",kind="subscription"}',
          values: 0+100x120,
        }
      - { series: 'spoolgc_collectable_messages{job="shop"}', values: 0+1000x120 }
    alert_rule_test:
      - alertname: SpoolgcBacklogGrowing
        eval_time: 90m
        exp_alerts:
          - exp_labels: { job: shop, holder: billing, severity: warning }
            exp_annotations: { summary: The subscription billing keeps falling behind. Run spoolgc report. }
      - alertname: SpoolgcGarbageGrowing
        eval_time: 90m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations:
              { summary: Messages become free faster than they are purged. Run spoolgc report. }

  - name: suspended messages and damage
    interval: 1m
    input_series:
      - { series: 'spoolgc_suspended_deliveries{job="shop"}', values: 3x10 }
      - { series: 'spoolgc_check_findings{job="shop"}', values: 0x5 2x5 }
    alert_rule_test:
      - alertname: SpoolgcSuspendedMessages
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations: { summary: 3 deliveries ran out of attempts. Run spoolgc suspended list. }
      - alertname: SpoolgcDamageFound
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: The last check found damage. Run spoolgc check. }

  - interval: 1m
    input_series:
      - series: spoolgc_failing_jobs{job="shop"}
        values: 1 0 1x30
    alert_rule_test:
      - alertname: SpoolgcJobFailing
        eval_time: 10m
      - alertname: SpoolgcJobFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations: { summary: A job such as expiry or retention is failing. Run spoolgc report. }

  - interval: 1m
    input_series:
      - series: spoolgc_set_aside_messages{job="shop"}
        values: 0 2x10
      - series: spoolgc_rejected_rows{job="shop"}
        values: 0 1x10
    alert_rule_test:
      - alertname: SpoolgcMessagesSetAside
        eval_time: 3m
      - alertname: SpoolgcMessagesSetAside
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations: { summary: '3 messages reached nobody, and were set aside. Run spoolgc report.' }

  - interval: 1m
    input_series:
      - series: spoolgc_vacuum_blocked{job="shop", blocker="the unused replication slot old"}
        values: 1x30
      - series: spoolgc_vacuum_blocked{job="shop", blocker="the transaction of process 7"}
        values: 1x5
      - series: spoolgc_vacuum_blocked{job="mail"}
        values: 0x30
    alert_rule_test:
      - alertname: SpoolgcVacuumBlocked
        eval_time: 10m
      - alertname: SpoolgcVacuumBlocked
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning, blocker: the unused replication slot old }
            exp_annotations:
              summary: Dead rows pile up, because vacuum is held back by the unused replication slot old. Run spoolgc report.

  - interval: 1m
    input_series:
      - series: spoolgc_archive_failing{job="shop", archive="audit"}
        values: 0 1x30
      - series: spoolgc_archive_failing{job="shop", archive="well"}
        values: 0x30
    alert_rule_test:
      - alertname: SpoolgcArchiveFailing
        eval_time: 3m
      - alertname: SpoolgcArchiveFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical, archive: audit }
            exp_annotations:
              summary: The archive audit is failing, so its messages stay in the store. Run spoolgc report.

  - interval: 1m
    input_series:
      - series: spoolgc_archive_behind{job="shop", archive="audit"}
        values: 0 1x30
      - series: spoolgc_archive_behind{job="shop", archive="well"}
        values: 0x30
    alert_rule_test:
      - alertname: SpoolgcArchiveBehind
        eval_time: 3m
      - alertname: SpoolgcArchiveBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning, archive: audit }
            exp_annotations:
              summary: The archive audit has fallen behind. Run spoolgc report.

  - interval: 1m
    input_series:
      - series: spoolgc_archive_damaged_segments{job="shop", archive="audit"}
        values: 0 0 2x30
      - series: spoolgc_archive_damaged_segments{job="shop", archive="well"}
        values: 0x30
    alert_rule_test:
      - alertname: SpoolgcArchiveDamaged
        eval_time: 1m
      - alertname: SpoolgcArchiveDamaged
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical, archive: audit }
            exp_annotations:
              summary: The archive audit has damaged or missing segments. Run spoolgc archive verify.

  - name: of the stores of one daemon, only those in trouble are named, and a healthy one hides none
    interval: 1m
    input_series:
      - { series: 'spoolgc_database_up{job="all",instance="a",store="well"}', values: 1x30 }
      - { series: 'spoolgc_database_up{job="all",instance="a",store="down"}', values: 0x30 }
      - { series: 'spoolgc_database_up{job="all",instance="b",store="down"}', values: 0x30 }
      - { series: 'spoolgc_database_up{job="all",instance="a",store="blind"}', values: 1x30 }
      - { series: 'spoolgc_database_up{job="all",instance="a",store="gone"}', values: 1x5 stale }
      - { series: 'spoolgc_report_up{job="all",instance="a",store="well"}', values: 1x30 }
      - { series: 'spoolgc_report_up{job="all",instance="a",store="down"}', values: 0x30 }
      - { series: 'spoolgc_report_up{job="all",instance="a",store="blind"}', values: 0x30 }
      - { series: 'spoolgc_subscription_stopped{job="all",store="well",holder="billing"}', values: 0x30 }
      - { series: 'spoolgc_subscription_stopped{job="all",store="idle",holder="billing"}', values: 1x30 }
    alert_rule_test:
      - alertname: SpoolgcCollectorStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: all, store: down, severity: critical }
            exp_annotations:
              summary: 'Store down: No pass of the collector is succeeding, so nothing is deleted. Run spoolgc report.'
      - alertname: SpoolgcReportFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: all, store: blind, severity: critical }
            exp_annotations:
              summary: "Store blind: The database answers, but the store's figures cannot be read, so the other alerts are blind. Run spoolgc report."
      - alertname: SpoolgcDaemonAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: all, store: gone, severity: critical }
            exp_annotations:
              summary: 'Store gone: No daemon of this store answers. Start spoolgc daemon.'
      - alertname: SpoolgcSubscriptionStopped
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: all, store: idle, holder: billing, severity: critical }
            exp_annotations:
              summary: 'Store idle: The subscription billing has work and has stopped taking it. Run spoolgc subscriptions.'
