import { crc32 } from 'node:zlib';
import { quoted, SpoolgcError } from '../core/errors.js';
import { type Id, idBytes } from '../core/ids.js';

// A receipt names one lease, so that any process can end it. Only its token gives it power, and that is in the database.

/** What it takes to acknowledge, fail or renew a delivery. */
export interface Receipt {
  readonly messageId: Id;
  readonly holderId: number;
  /** Decides whose delivery it is. The time only says when another may take it. */
  readonly token: number;
  /** Milliseconds. */
  readonly duration: number;
  /** By the database's clock. Until then nobody else can have been given the message. */
  until: number;
  /** True once an acknowledgement is known to have committed. */
  acknowledged: boolean;
  /** True once one has been sent whose commit this process did not see: in a caller's transaction, or unanswered. */
  mayBeAcknowledged?: boolean;
  /** A worker's. If it ran out, it can be taken back for as long as no other consumer is at work on the message. */
  readonly isReclaimable: boolean;
}

/** The version. It also keeps a receipt from beginning with a dash, like an option. */
const PREFIX = 'r1';
const FORM = /^r1[\w-]{64}$/;
const AT = { store: 0, message: 4, holder: 20, token: 24, until: 30, duration: 36, checksum: 42, end: 48 };
const LARGEST_NUMBER = 2 ** 48 - 1;

function checksumOf(bytes: Buffer): number {
  return crc32(bytes.subarray(0, AT.checksum));
}

/** Folded, since the engines make their ids in ways that vary different bytes. */
function markOf(storeId: Id): number {
  const bytes = idBytes(storeId);
  return [0, 4, 8, 12].reduce((mark, at) => mark ^ bytes.readInt32BE(at), 0);
}

export function receiptOf(storeId: Id, { messageId, holderId, token, until, duration }: Receipt): string {
  const bytes = Buffer.alloc(AT.end);
  bytes.writeInt32BE(markOf(storeId), AT.store);
  bytes.write(messageId, AT.message, 'hex');
  bytes.writeUInt32BE(holderId, AT.holder);
  bytes.writeUIntBE(token, AT.token, 6);
  bytes.writeUIntBE(Math.min(until, LARGEST_NUMBER), AT.until, 6);
  bytes.writeUIntBE(Math.min(duration, LARGEST_NUMBER), AT.duration, 6);
  bytes.writeUIntBE(checksumOf(bytes), AT.checksum, 6);
  return PREFIX + bytes.toString('base64url');
}

export function parseReceipt(storeId: Id, receipt: string): Receipt {
  const refuse = (problem: string, hint: string) =>
    new SpoolgcError('INVALID_ARGUMENT', `${quoted(receipt)} ${problem}.`, `Nothing was changed. ${hint}`);
  const text = receipt.trim();
  if (!FORM.test(text))
    throw refuse('is not a receipt', "Pass the receipt that came with the delivery, not the message's id.");
  const bytes = Buffer.from(text.slice(PREFIX.length), 'base64url');
  const [holderId, token] = [bytes.readInt32BE(AT.holder), bytes.readUIntBE(AT.token, 6)];
  // A token of 0 is that of every delivery that is not leased.
  if (checksumOf(bytes) !== bytes.readUIntBE(AT.checksum, 6) || token === 0 || holderId <= 0)
    throw refuse('is a damaged receipt', 'Copy it again.');
  if (bytes.readInt32BE(AT.store) !== markOf(storeId))
    throw refuse('is a receipt of another store', 'Use it on the store that delivered the message.');
  return {
    messageId: bytes.toString('hex', AT.message, AT.holder),
    holderId,
    token,
    until: bytes.readUIntBE(AT.until, 6),
    duration: bytes.readUIntBE(AT.duration, 6),
    acknowledged: false,
    isReclaimable: false,
  };
}
