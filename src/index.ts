// What the package exports.

export { SpoolgcError } from './core/errors.js';
export { LIMITS } from './core/limits.js';
export { PermanentFailure } from './core/permanent-failure.js';
export * from './engines/public.js';
export { openArchive, openStore } from './open-store.js';

export type { CheckOptions, CheckResult } from './admin/check/check.js';
export type { Finding, FindingKind } from './admin/check/findings.js';
export type { CompactOptions, CompactResult } from './admin/compact.js';
export type { CopyOptions, CopyResult } from './admin/copy/copy.js';
export type { RefcountRow } from './admin/counts/rows.js';
export type { RefcountSummary } from './admin/counts/summary.js';
export type { Figures, HolderReport } from './admin/holder-figures.js';
export type { ListedMessage, Listing, ListOptions, ListProgress } from './admin/list.js';
export type { Refcounts, RefcountsOptions } from './admin/refcounts.js';
export type { Amounts, Report, ReportOptions } from './admin/report.js';
export type { SharedPart } from './admin/sharing.js';
export type { SubscriptionInfo } from './admin/subscriptions.js';
export type { Trace, TracedMessage, TraceEvent, TraceQuery } from './admin/trace.js';
export type { Alarm } from './admin/verdict.js';
export type { Explanation } from './admin/why.js';
export type { Archives } from './archive/archives.js';
export type { ArchiveOptions, ArchiveResult } from './archive/create.js';
export type { Archived, Problem as ArchiveProblem, Segment } from './archive/folder/index.js';
export type { ArchiveInfo } from './archive/list.js';
export type { ArchivedIn } from './archive/locate.js';
export type { ArchiveQuery, ArchiveReader } from './archive/reader.js';
export type { RemoveArchiveResult } from './archive/remove.js';
export type { RestoreOptions, RestoreResult } from './archive/restore.js';
export type { ArchiveVerification } from './archive/verify.js';
export type { ActivateOptions, Activation } from './broker/activation.js';
export type { Broker } from './broker/broker.js';
export type { BeginOptions, Conversation, ConversationMessage, EndOptions } from './broker/conversations.js';
export type { BrokerEvent } from './broker/events.js';
export type { RejectedRow } from './broker/rejects.js';
export type { BrokerStatus } from './broker/status.js';
export type { Depths } from './collector/depths.js';
export type { PurgeOptions, PurgeResult } from './collector/manual-purge.js';
export type { PacingOptions } from './batch/pacing.js';
export type { Time } from './core/dates.js';
export type { ErrorCode } from './core/errors.js';
export type { TraceContext } from './core/telemetry.js';
export type { Duration, Size } from './core/units.js';
export type { CollectorOptions, Daemon as Collector, ListenOptions } from './daemon/daemon.js';
export type { Logger } from './daemon/logger.js';
export type { SingleRun } from './daemon/run-job.js';
export type { Connection, ConnectionAdapter, WriteOptions } from './db/connection.js';
export type { CompactPlan, DeadRows, VacuumBlocker } from './db/maintenance.js';
export type { CancelOptions, CancelResult } from './delivery/cancel.js';
export type { Deliveries, Delivery } from './delivery/delivery.js';
export type { DropOptions, DropResult } from './delivery/drop.js';
export type { LimitOptions } from './delivery/limits/limits.js';
export type { ReceiveOptions } from './delivery/long-poll.js';
export type { ReplayOptions, ReplayResult } from './delivery/replay.js';
export type { NackOptions, RenewOptions } from './delivery/settle.js';
export type { SubscribeOptions, SubscribeResult } from './delivery/subscribe.js';
export type { SuspendedDelivery, SuspendedQuery, SuspendedSelection } from './delivery/suspended.js';
export type { Topic, TopicChanges } from './delivery/topics.js';
export type { UnsubscribeOptions, UnsubscribeResult } from './delivery/unsubscribe.js';
export type { BatchHandler, TransactionalBatchHandler, WorkBatchOptions } from './delivery/work-batch.js';
export type { Handler, HandlerContext, TransactionalHandler, WorkOptions } from './delivery/work.js';
export type { Worker } from './delivery/worker.js';
export type { ApiToken } from './http/access.js';
export type { OpenOptions, Store } from './open-store.js';
export type { NewMessage, NewPart } from './publish/draft.js';
export type { PublishResult } from './publish/write.js';
export type { BufferOptions, Stats } from './memory/buffers.js';
export type { HoldOptions } from './store/holds.js';
export type { JobRun } from './admin/job-runs.js';
export type { Message, Part } from './store/message.js';
export type { Reliability } from './store/reliability.js';
export type { Condition, Filter } from './store/settings.js';
export type { EffectiveSettings, StoreChanges } from './store/store-settings.js';
export type {
  Declarations,
  DeliveryOf,
  NewMessageOf,
  SubscriptionName,
  TopicName,
} from './types/declarations.js';
export type { DriverConnection } from './types/driver-connection.js';
export type {
  BatchHandlerOf,
  HandlerOf,
  TransactionalBatchHandlerOf,
  TransactionalHandlerOf,
} from './types/handlers.js';
