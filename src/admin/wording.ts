import { counted, formatDuration, formatSize } from '../core/units.js';

// Phrases that the reports and the commands share.

/** "1,204 messages (9.9 MB)" */
export function amountInWords({ messages, bytes }: { messages: number; bytes: number }): string {
  return `${counted(messages, 'message')} (${formatSize(bytes)})`;
}

/** How old `when` was at the `time` of a report, which is by the database's clock. */
export function ageOf({ time }: { time: string }, when: string): string {
  return formatDuration(Date.parse(time) - Date.parse(when));
}
