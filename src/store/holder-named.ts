import { quoted, SpoolgcError } from '../core/errors.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { holdersNamed, type Holder } from './holders.js';

/** A subscription, a hold or a topic's retention, by the name that the report shows. */
export function* holderNamed(tx: Transaction, name: string): Work<Holder> {
  const named = (yield* holdersNamed(tx, name)).filter(({ kind }) => kind !== 'upload');
  const holder = named.find(({ kind }) => kind === 'subscription') ?? named[0];
  if (holder) return holder;
  throw new SpoolgcError(
    'UNKNOWN_HOLDER',
    `There is no holder named ${quoted(name)}.`,
    'See the names with `spoolgc report`.',
  );
}
