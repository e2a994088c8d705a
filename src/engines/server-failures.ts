import { SpoolgcError } from '../core/errors.js';
import type { FailureKind } from '../db/failures.js';

/** Those that MySQL and PostgreSQL have, and a file has not. */
export const SERVER_FAILURES = {
  UNREACHABLE: {
    code: 'UNREACHABLE',
    what: 'The server cannot be reached',
    hint: 'Check the host and the port, and that the server is running.',
  },
  AT_CAPACITY: {
    code: 'UNREACHABLE',
    what: 'The server takes no more for now',
    hint: "Try again later, lower `connections`, or raise the server's or the user's limit.",
  },
  NO_DATABASE: {
    code: 'STORE_NOT_FOUND',
    what: 'There is no such database',
    hint: 'Check the address, or create the store with `spoolgc init`.',
  },
  NO_PRIVILEGE: {
    code: 'ACCESS_DENIED',
    what: 'Access was denied',
    hint: 'Grant the privilege that is missing. The operations manual lists those that each command needs.',
  },
} as const satisfies Record<string, FailureKind>;

export function unsupported(problem: string, hint: string): SpoolgcError {
  return new SpoolgcError('UNSUPPORTED_SERVER', problem, hint);
}
