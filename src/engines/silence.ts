import type { Socket } from 'node:net';
import { DAY } from '../core/time.js';

/** A server that sends nothing for this long after a statement is taken for gone, in milliseconds. */
export const SILENCE_LIMIT = 20_000;
/** The same for a rebuild, which may be silent for hours. A timer cannot wait much longer. */
export const MAINTENANCE_SILENCE_LIMIT = 20 * DAY;
/** The same for a replica that is asked for its lag. */
export const REPLICA_PATIENCE = 5_000;
/** How long closing waits for the server to end a connection, in milliseconds. */
export const GOODBYE_TIMEOUT = 500;

/** Destroys the socket if nothing comes on it for `limit` milliseconds, until the timer is cleared. */
export function cutIfSilent(socket: Socket, limit: number): NodeJS.Timeout {
  let heard = socket.bytesRead;
  return setInterval(() => {
    // After the event loop was blocked, timers run before the reply that has been waiting is read.
    setImmediate(() => {
      if (socket.bytesRead === heard) socket.destroy(new Error(`no reply in ${limit / 1000} s`));
      heard = socket.bytesRead;
    });
  }, limit);
}
