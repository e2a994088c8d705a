import type { EventEmitter } from 'node:events';

/**
 * Emits `error` if anybody listens, since otherwise the event would end the process. If nobody does, `warning`
 * is printed. It happens on the next tick, so that a listener that throws cannot break the caller's loop.
 */
export function emitError<Details extends unknown[]>(
  emitter: EventEmitter<{ error: Details }>,
  details: Details,
  warning: string | undefined,
): void {
  process.nextTick(() => {
    if (emitter.listenerCount('error') > 0) (emitter as EventEmitter).emit('error', ...details);
    else if (warning !== undefined) process.emitWarning(warning, 'SpoolgcWarning');
  });
}
