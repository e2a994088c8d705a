import { setMaxListeners } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { SECOND, settlesWithin } from '../core/time.js';
import { formatCount } from '../core/units.js';
import { ApiError } from './api/errors.js';
import type { HttpLimits } from './limits.js';

/** What a server has under way: it bounds that, drops silent clients, and lets the rest finish at the end. */
export class Traffic {
  readonly #stopping = new AbortController();
  readonly #running = new Set<Promise<unknown>>();
  readonly #queued = new WeakMap<Socket, Set<ServerResponse>>();
  readonly #taken = { polls: 0, transfers: 0 };

  constructor(readonly limits: HttpLimits) {
    setMaxListeners(0, this.#stopping.signal);
  }

  get isStopping(): boolean {
    return this.#stopping.signal.aborted;
  }

  watch(request: IncomingMessage, response: ServerResponse): void {
    void this.track(new Promise((resolve) => response.once('close', resolve)));
    if (!response.socket) this.#watchQueued(request.socket, response);
    response.on('timeout', () => {
      // A socket is quiet too while a poll waits or the database works.
      const isClientsTurn =
        (!request.complete && request.readableLength === 0) || response.writableLength > 0;
      if (isClientsTurn) response.destroy();
      else response.setTimeout(this.limits.silence);
    });
  }

  /** A pipelined response waits for its turn on the socket. Node never closes one whose turn does not come. */
  #watchQueued(socket: Socket, response: ServerResponse): void {
    const queued = this.#queued.get(socket) ?? new Set();
    if (!this.#queued.has(socket)) {
      this.#queued.set(socket, queued);
      socket.once('close', () => {
        for (const one of queued) one.destroy().emit('close');
      });
    }
    queued.add(response);
    response.once('socket', () => queued.delete(response));
  }

  /** For work that can outlive its connection, and needs the store open. */
  track<T>(work: Promise<T>): Promise<T> {
    const forget = () => this.#running.delete(work);
    this.#running.add(work);
    work.then(forget, forget);
    return work;
  }

  /** Takes one of the places until the response is over, or refuses. */
  admit(kind: 'polls' | 'transfers', response: ServerResponse): void {
    if (response.destroyed) return;
    if (this.#taken[kind] >= this.limits[kind]) {
      const what = kind === 'polls' ? 'receives that wait' : 'large transfers';
      const message = `The daemon is at its limit of ${what}: ${formatCount(this.limits[kind])}.`;
      throw new ApiError('BUSY', message, 'Nothing was done. Try again, or use another daemon.');
    }
    this.#taken[kind]++;
    response.once('close', () => this.#taken[kind]--);
  }

  /** Aborts when the client hangs up or the server stops. */
  signalFor(response: ServerResponse): AbortSignal {
    // On Node 20, AbortSignal.any leaves something in the server's signal for each call.
    const own = new AbortController();
    const abort = () => {
      this.#stopping.signal.removeEventListener('abort', abort);
      if (!response.writableFinished) own.abort();
    };
    this.#stopping.signal.addEventListener('abort', abort);
    response.once('close', abort);
    if (response.destroyed || this.isStopping) abort();
    return own.signal;
  }

  async stop(disconnect: () => void): Promise<void> {
    this.#stopping.abort();
    await settlesWithin(Promise.allSettled(this.#running), this.limits.grace);
    disconnect();
    // What was cut off still has an upload or deliveries to let go of.
    await settlesWithin(Promise.allSettled(this.#running), SECOND);
  }
}
