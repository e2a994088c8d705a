import type { Transaction } from '../db/transaction.js';
import { holderNamed } from '../store/holders.js';
import { readSettingsOfTopic } from '../store/topics.js';
import { readBlame } from './blame.js';
import type { HolderReport } from './holder-figures.js';
import type { Report } from './report.js';
import { describeSubscriptions } from './subscriptions.js';
import { sharingInWords } from './verdict.js';

/** One holder's line of a recent report, with its settings and a fresh count of what it alone keeps. */
export function* readHolderDetails(tx: Transaction, report: Report, name: string) {
  const stored = yield* holderNamed(tx, name);
  const { id, kind, paused, topic } = stored;
  // A report leaves out a hold that keeps nothing, and a holder that is newer than itself.
  const listed = report.holders.find((holder) => holder.name === name && holder.kind === kind);
  const holder: HolderReport = { name, kind, messages: 0, bytes: 0, expired: 0, ...listed, paused };
  const blame =
    holder.messages > 0 ? yield* readBlame(tx, { ...holder, id }, report.holders, false) : undefined;
  const { subscriptions } = yield* describeSubscriptions(tx, kind === 'subscription' ? [stored] : []);
  return {
    holder,
    sharing: blame && sharingInWords(blame),
    subscription: subscriptions[0],
    retention: kind === 'retention' ? (yield* readSettingsOfTopic(tx, topic ?? ''))?.retention : undefined,
    archive: kind === 'archive' ? report.archives.find((one) => one.name === name) : undefined,
  };
}
