import { checkFields, checkName } from '../core/arguments.js';
import { atOnce } from '../db/at-once.js';
import type { WriteOptions } from '../db/connection.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Context } from '../store/context.js';
import { subscriptionNamed, updateHolder } from '../store/holders.js';

/** A paused subscription goes on getting messages, and delivers none. Whether this changed anything. */
export const setPaused = atOnce(function* (
  store: Context,
  subscription: string,
  paused: boolean,
  options: WriteOptions,
): Steps<boolean> {
  const name = checkName(subscription, "The subscription's name");
  const isChange = yield* awaited(
    store.reroute(checkFields(options, 'The options', ['connection']), function* (tx) {
      const holder = yield* subscriptionNamed(tx, name);
      yield* updateHolder(tx, holder.id, sql`paused = ${Number(paused)}`);
      return holder.paused !== paused;
    }),
  );
  store.wakeups.wake([name]);
  return isChange;
});
