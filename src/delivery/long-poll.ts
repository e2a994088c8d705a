import { invalid, isPlainObject, withoutEffect } from '../core/arguments.js';
import { LONGEST_TIMER } from '../core/time.js';
import { type Duration, parseDuration } from '../core/units.js';
import { WakeSignal } from '../core/wake-signal.js';
import { Context } from '../store/context.js';
import { Delivery } from './delivery.js';
import { DEFAULT_POLL_INTERVAL, pauseAfter, Poller } from './poller.js';
import { type ClaimOptions, receive, requestOf } from './receive.js';
import { giveBack } from './settle.js';
import { inReceiveSpan } from './spans.js';

export interface ReceiveOptions extends ClaimOptions {
  /** If nothing is ready, wait this long for the first delivery. */
  wait?: Duration;
  /** Ends the call, which rejects with the signal's reason. That costs no delivery an attempt. */
  signal?: AbortSignal;
}

interface Waiter {
  readonly ask: () => Promise<Delivery[]>;
  /** Set once its time is up, or its signal has aborted. */
  isOver: boolean;
  resolve(deliveries: Delivery[]): void;
  reject(error: unknown): void;
}

/** While deliveries keep coming, up to this many waiters ask at once. */
const MOST_ASKING = 4;

/** The calls that wait for one subscription, first come first served. Only the first asks, so many cost what one does. */
class WaitingLine {
  private static readonly all = new WeakMap<Context, Map<string, WaitingLine>>();
  private readonly waiters = new Set<Waiter>();
  private readonly asking = new Set<Waiter>();
  private readonly wakeSignal = new WakeSignal();
  private serving: Promise<void> | undefined;

  private constructor(
    private readonly store: Context,
    private readonly subscription: string,
  ) {}

  private static linesOf(store: Context): Map<string, WaitingLine> {
    const lines = WaitingLine.all.get(store) ?? new Map<string, WaitingLine>();
    WaitingLine.all.set(store, lines);
    return lines;
  }

  static exists(store: Context, subscription: string): boolean {
    return WaitingLine.linesOf(store).has(subscription);
  }

  static of(store: Context, subscription: string): WaitingLine {
    const lines = WaitingLine.linesOf(store);
    const line = store.adopt(() => lines.get(subscription) ?? new WaitingLine(store, subscription));
    lines.set(subscription, line);
    return line;
  }

  /** Resolves with nothing once `ms` have passed or `signal` aborts, unless its turn has begun by then. */
  join(ask: Waiter['ask'], ms: number, signal: AbortSignal | undefined): Promise<Delivery[]> {
    let leave: () => void = () => undefined;
    const answer = new Promise<Delivery[]>((resolve, reject) => {
      const waiter = { ask, resolve, reject, isOver: false };
      leave = () => this.leave(waiter);
      this.waiters.add(waiter);
    });
    const timer = setTimeout(leave, ms);
    signal?.addEventListener('abort', leave);
    this.serving ??= this.serve();
    return answer.finally(() => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', leave);
    });
  }

  async stop(): Promise<void> {
    for (const waiter of this.waiters) this.leave(waiter);
    await this.serving;
  }

  private leave(waiter: Waiter): void {
    waiter.isOver = true;
    if (this.asking.has(waiter)) return;
    this.waiters.delete(waiter);
    waiter.resolve([]);
    if (this.waiters.size === 0) this.wakeSignal.ring();
  }

  private async serve(): Promise<void> {
    const { store, subscription, waiters, wakeSignal } = this;
    const unwatch = store.wakeups.listen(subscription, () => wakeSignal.ring());
    // The first has just found nothing.
    for (let [width, emptyLooks] = [0, 0]; waiters.size > 0;) {
      if (width === 0) await this.idle(emptyLooks++);
      wakeSignal.reset();
      for (const waiter of waiters) if (this.asking.add(waiter).size >= width) break;
      const served = await Promise.all([...this.asking].map((waiter) => this.serveOne(waiter)));
      if (served.includes(true)) emptyLooks = 0;
      width = served.includes(false) ? 0 : Math.min(MOST_ASKING, 2 * served.length);
    }
    unwatch();
    WaitingLine.linesOf(store).delete(subscription);
    store.forget(this);
  }

  private async idle(emptyLooks: number): Promise<void> {
    const { store, subscription, wakeSignal } = this;
    const wake = () => wakeSignal.ring();
    const cancel = Poller.of(store).awaitWork({
      subscription,
      interval: DEFAULT_POLL_INTERVAL,
      after: pauseAfter(emptyLooks),
      wake,
    });
    await wakeSignal.rung();
    cancel();
  }

  /** Whether it got any. */
  private async serveOne(waiter: Waiter): Promise<boolean> {
    try {
      const deliveries = await waiter.ask();
      if (deliveries.length > 0 || waiter.isOver) {
        this.waiters.delete(waiter);
        waiter.resolve(deliveries);
      }
      return deliveries.length > 0;
    } catch (error) {
      // The others would meet the same failure, one after another.
      for (const one of this.waiters) {
        if (one !== waiter && this.asking.has(one)) continue;
        this.waiters.delete(one);
        one.reject(error);
      }
      return false;
    } finally {
      this.asking.delete(waiter);
    }
  }
}

async function awaitDeliveries(
  store: Context,
  name: string,
  options: ClaimOptions,
  wait: number,
  signal?: AbortSignal,
): Promise<Delivery[]> {
  const { subscription } = requestOf(name, options);
  const ask = () => receive(store, subscription, options);
  const end = performance.now() + wait;
  signal?.throwIfAborted();
  let deliveries = wait > 0 && WaitingLine.exists(store, subscription) ? [] : await ask();
  const left = Math.min(LONGEST_TIMER, end - performance.now());
  if (deliveries.length === 0 && wait > 0 && !signal?.aborted)
    deliveries = await WaitingLine.of(store, subscription).join(ask, left, signal);
  if (signal?.aborted) await giveBack(store, deliveries);
  signal?.throwIfAborted();
  return deliveries;
}

function receiveNowOrLater(
  store: Context,
  subscription: string,
  options: ReceiveOptions,
): Promise<Delivery[]> {
  // Options of the wrong kind are left for `receive` to refuse.
  const areOptions: boolean = isPlainObject(options);
  if (!areOptions || (options.wait ?? options.signal) === undefined)
    return receive(store, subscription, options);
  return (async () => {
    const { wait = 0, signal, ...rest } = options;
    if ('connection' in rest)
      throw withoutEffect(
        options.wait === undefined ? 'signal' : 'wait',
        'in your own transaction, which must not stay open to wait',
        'Receive without the connection, and pass that to ack.',
      );
    if (signal !== undefined && !(signal instanceof AbortSignal))
      throw invalid('signal', signal, 'an AbortSignal');
    return awaitDeliveries(store, subscription, rest, parseDuration(wait, 'wait', 0), signal);
  })();
}

/** `receive`, which may wait. */
export function receiveOrWait(
  store: Context,
  subscription: string,
  options: ReceiveOptions,
): Promise<Delivery[]> {
  return inReceiveSpan(() => receiveNowOrLater(store, subscription, options));
}
