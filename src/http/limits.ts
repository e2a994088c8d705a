import { KiB, MiB } from '../core/limits.js';
import { HOUR, SECOND } from '../core/time.js';

/** Of one server, whatever the number of its stores. Times are in milliseconds. docs/http.md states them. */
export const HTTP_LIMITS = {
  connections: 4_096,
  /** Receives that wait. The other connections stay free for probes and acknowledgements. */
  polls: 2_000,
  /** Bodies past `smallBytes` on their way in or out. Each takes a few megabytes of memory. */
  transfers: 128,
  smallBytes: 64 * KiB,
  /** The request's line and its headers. */
  headerBytes: 64 * KiB,
  jsonBytes: 8 * MiB,
  /** Messages, deliveries, receipts or rows in one call. */
  items: 1_000,
  /** Of the parts inside a receive's reply, and again of the rest of it. */
  replyBytes: 4 * MiB,
  wait: 60 * SECOND,
  headersTime: 10 * SECOND,
  /** How long a client may send or read nothing while it is its turn. */
  silence: 30 * SECOND,
  requestTime: HOUR,
  /** Longer than load balancers keep an idle connection, so that they are the ones to close it. */
  keepAlive: 72 * SECOND,
  /** How long running requests get when the server stops. */
  grace: 3 * SECOND,
};

export type HttpLimits = Readonly<typeof HTTP_LIMITS>;
