// What all processes of the fault run share. Each writes what it was promised, and what it saw, to a ledger outside
// the store. Arguments: ROLE ADDRESS LEDGER SEED [SUBSCRIPTION [KIND OF WORKER]]
import { appendFileSync, existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { HURRY_FILE } from './constants.mjs';
import { seeded } from './random.mjs';

const [, , ledger, seed] = process.argv.slice(2);
export const [role, address, , , subscription, kind = 'wide'] = process.argv.slice(2);
export const random = seeded(Number(seed));
export const record = (...words) => appendFileSync(ledger, `${words.join(' ')}\n`);
export const isInAHurry = () => existsSync(join(dirname(ledger), HURRY_FILE));

/** What a fault may cause. Any other error is the product's. */
export const EXPECTED = [
  'UNREACHABLE',
  'COMMIT_UNKNOWN',
  'DISK_FULL',
  'LOCK_TIMEOUT',
  'LEASE_LOST',
  'MESSAGE_GONE',
];

export function noteFailure(error) {
  const isExpected = EXPECTED.includes(error.code);
  record(isExpected ? 'failure' : 'surprise', error.code, isExpected ? '' : JSON.stringify(error.stack));
}

export async function forever(action, pause) {
  for (;;) {
    await action().catch(noteFailure);
    await sleep(random.below(pause));
  }
}

export const anySize = () =>
  random.below(400) === 0 ? 3_000_000 : random.below(random.below(20) === 0 ? 300_000 : 2_000);
export const anyTopic = () => (random.below(3) === 0 ? 'single' : 'shared');
