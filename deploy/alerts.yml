# Prometheus alert rules for the metrics of `spoolgc daemon --listen`.
# Every daemon of a store reports the same figures. With --config, the label `store` tells the stores apart.
# A daemon for one store has no such label, so give each such store a scrape job of its own.
groups:
  - name: spoolgc
    rules:
      - alert: SpoolgcCollectorStalled
        expr: max by (job, store) (spoolgc_collector_stalled) == 1 or max by (job, store) (spoolgc_database_up) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}No pass of the collector is succeeding, so nothing is deleted. Run spoolgc report.

      - alert: SpoolgcReportFailing
        expr: max by (job, store) (spoolgc_report_up) == 0 and max by (job, store) (spoolgc_database_up) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}The database answers, but the store's figures cannot be read, so the other alerts are blind. Run spoolgc report.

      - alert: SpoolgcCollectorPaused
        expr: max by (job, store) (spoolgc_collector_paused) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}A replica or flow control has held the collector back for long. Run spoolgc report.

      - alert: SpoolgcJobFailing
        expr: max by (job, store) (spoolgc_failing_jobs) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}A job such as expiry or retention is failing. Run spoolgc report.

      - alert: SpoolgcDaemonAbsent
        expr: max by (job, store) (present_over_time(spoolgc_database_up[1d])) unless max by (job, store) (spoolgc_database_up)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}No daemon of this store answers. Start spoolgc daemon.

      # The metric is 1 once work has waited for 15 minutes, with nothing acknowledged and nothing leased.
      - alert: SpoolgcSubscriptionStopped
        expr: max by (job, store, holder) (spoolgc_subscription_stopped) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}The subscription {{ $labels.holder }} has work and has stopped taking it. Run spoolgc subscriptions.

      # Compares the lowest points of two half hours, so that a burst which drains does not count.
      - alert: SpoolgcBacklogGrowing
        expr: |
          max by (job, store, holder) (min_over_time(spoolgc_holder_messages{kind="subscription"}[30m]))
            > 1000 + max by (job, store, holder) (min_over_time(spoolgc_holder_messages{kind="subscription"}[30m] offset 30m))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}The subscription {{ $labels.holder }} keeps falling behind. Run spoolgc report.

      - alert: SpoolgcGarbageGrowing
        expr: max by (job, store) (min_over_time(spoolgc_collectable_messages[30m])) > 10000
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}Messages become free faster than they are purged. Run spoolgc report.

      - alert: SpoolgcVacuumBlocked
        expr: max by (job, store, blocker) (spoolgc_vacuum_blocked) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}Dead rows pile up, because vacuum is held back by {{ $labels.blocker }}. Run spoolgc report.

      - alert: SpoolgcSuspendedMessages
        expr: max by (job, store) (spoolgc_suspended_deliveries) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}{{ $value }} deliveries ran out of attempts. Run spoolgc suspended list.

      - alert: SpoolgcMessagesSetAside
        expr: max by (job, store) (spoolgc_set_aside_messages + spoolgc_rejected_rows) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}{{ $value }} messages reached nobody, and were set aside. Run spoolgc report.

      - alert: SpoolgcArchiveFailing
        expr: max by (job, store, archive) (spoolgc_archive_failing) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}The archive {{ $labels.archive }} is failing, so its messages stay in the store. Run spoolgc report.

      # The metric is 1 once a message has waited for 30 minutes. A mount that hangs shows only here.
      - alert: SpoolgcArchiveBehind
        expr: max by (job, store, archive) (spoolgc_archive_behind) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}The archive {{ $labels.archive }} has fallen behind. Run spoolgc report.

      - alert: SpoolgcArchiveDamaged
        expr: max by (job, store, archive) (spoolgc_archive_damaged_segments) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}The archive {{ $labels.archive }} has damaged or missing segments. Run spoolgc archive verify.

      - alert: SpoolgcDamageFound
        expr: max by (job, store) (spoolgc_check_findings) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ with $labels.store }}Store {{ . }}: {{ end }}The last check found damage. Run spoolgc check.
