import { shareAcrossCopies } from './realms.js';

/** Thrown by a handler, it suspends the delivery at once: trying again would not help. */
export class PermanentFailure extends Error {
  override readonly name = 'PermanentFailure';
}

shareAcrossCopies(PermanentFailure, 'PermanentFailure');
