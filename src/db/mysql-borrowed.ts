import type { Connection } from 'mysql2/promise';
import { SpoolgcError } from '../core/errors.js';
import type { Outcome } from './database.js';
import { cannotPrepare, outcomeOf, PLAIN_RESULTS, send, type Packet } from './mysql-link.js';

// A caller may roll back between two statements of a call, as when something else in a Promise.all fails.
// The remaining statements would then commit one by one.

/** The first statement of a call. */
export const SET_SAVEPOINT = 'SAVEPOINT spoolgc';
/** The second. It vanishes with the transaction, even if the caller then begins another. */
export const SET_MARK = 'SAVEPOINT spoolgc_mark';

const NO_SUCH_SAVEPOINT = 1305;

/** The driver's own connection. `_command` is the statement that it is busy with. */
interface Core {
  readonly _command?: unknown;
  readonly stream: { readonly bytesRead: number };
}

/** For each connection whose mark is set, how many bytes it had read after the call's last statement. */
const marked = new WeakMap<Core, number | 'ended'>();

export function transactionEnded(): SpoolgcError {
  return new SpoolgcError(
    'INVALID_CONNECTION',
    'The transaction ended before the call did.',
    'Await the call before you commit or roll back.',
  );
}

/** How often the session has rolled back. For a call that has to wait, and cannot set its mark until then. */
export async function countRollbacks(connection: Connection): Promise<string> {
  const result = await send(connection, { text: "SHOW SESSION STATUS LIKE 'Com_rollback'" }, PLAIN_RESULTS);
  return String(outcomeOf(result).rows[0]?.Value);
}

/** Sends a statement on a caller's connection, unless the transaction in which the call began has ended. */
export async function sendBorrowed(connection: Connection, packet: Packet): Promise<Outcome> {
  const core = (connection as unknown as { connection: Core }).connection;
  if (packet.text === SET_SAVEPOINT) marked.delete(core);
  // It costs nothing unless the caller has used the connection meanwhile.
  while (marked.has(core) && (core._command || marked.get(core) !== core.stream.bytesRead)) {
    if (marked.get(core) === 'ended') throw transactionEnded();
    // Both are queued at once, so that nothing comes between them.
    const [released] = await Promise.allSettled([
      send(connection, { text: `RELEASE ${SET_MARK}` }),
      send(connection, { text: SET_MARK }),
    ]);
    if (released.status === 'fulfilled') marked.set(core, core.stream.bytesRead);
    else if ((released.reason as { errno?: number }).errno === NO_SUCH_SAVEPOINT) marked.set(core, 'ended');
    else throw released.reason;
  }
  try {
    return outcomeOf(await send(connection, packet, PLAIN_RESULTS));
  } catch (error) {
    if (!packet.spelledOut || !cannotPrepare(error)) throw error;
  } finally {
    if (marked.has(core) || packet.text === SET_MARK) marked.set(core, core.stream.bytesRead);
  }
  // From the start, since the caller may have queued a rollback behind the refusal.
  return sendBorrowed(connection, { text: packet.spelledOut() });
}
