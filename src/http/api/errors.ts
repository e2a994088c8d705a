import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import type { FastifyError, FastifyReply, FastifyRequest } from 'fastify';
import { type ErrorCode, messageOf, SpoolgcError } from '../../core/errors.js';
import { SECOND, settlesWithin } from '../../core/time.js';
import { formatCount } from '../../core/units.js';
import type { ServeOptions } from '../server.js';

type ApiCode =
  'API_OFF' | 'UNAUTHORIZED' | 'FORBIDDEN' | 'NOT_FOUND' | 'UNSUPPORTED_TYPE' | 'BUSY' | 'INTERNAL';

/** A failure that only HTTP has. */
export class ApiError extends Error {
  constructor(
    readonly code: ApiCode,
    message: string,
    readonly hint: string,
  ) {
    super(message);
  }
}

/** 503 says that the same request may work later. */
const STATUS: Record<ErrorCode | ApiCode, number> = {
  INVALID_ARGUMENT: 400,
  STREAM_FAILED: 400,
  UNAUTHORIZED: 401,
  FORBIDDEN: 403,
  API_OFF: 404,
  NOT_FOUND: 404,
  MESSAGE_GONE: 404,
  UNDECLARED: 404,
  UNKNOWN_ARCHIVE: 404,
  UNKNOWN_HOLDER: 404,
  UNKNOWN_PART: 404,
  UNKNOWN_SUBSCRIPTION: 404,
  ARCHIVE_CONFLICT: 409,
  CONVERSATION_ENDED: 409,
  LEASE_LOST: 409,
  NAME_TAKEN: 409,
  NO_SUBSCRIBERS: 409,
  RELIABILITY_REFUSED: 409,
  SUBSCRIPTION_CONFLICT: 409,
  TARGET_IN_USE: 409,
  WOULD_DROP_MESSAGES: 409,
  LIMIT_EXCEEDED: 413,
  TRANSACTION_TOO_LARGE: 413,
  UNSUPPORTED_TYPE: 415,
  CONTRACT_VIOLATION: 422,
  INVALID_MESSAGE: 422,
  THRESHOLD_REACHED: 429,
  ARCHIVE_DAMAGED: 500,
  ARCHIVE_FAILED: 500,
  CANNOT_LISTEN: 500,
  DATABASE_ERROR: 500,
  INTERNAL: 500,
  INVALID_ADDRESS: 500,
  INVALID_CONNECTION: 500,
  MESSAGE_DAMAGED: 500,
  ACCESS_DENIED: 503,
  ARCHIVE_UNAVAILABLE: 503,
  BUSY: 503,
  COMMIT_UNKNOWN: 503,
  COPY_UNFINISHED: 503,
  DISK_FULL: 503,
  LOCK_TIMEOUT: 503,
  MIGRATION_NEEDED: 503,
  NOT_A_STORE: 503,
  READ_ONLY: 503,
  RETRY_TRANSACTION: 503,
  STORE_CLOSED: 503,
  STORE_MOVED: 503,
  STORE_NOT_FOUND: 503,
  STORE_TOO_NEW: 503,
  UNREACHABLE: 503,
  UNSUPPORTED_SERVER: 503,
  WRITE_FAILED: 503,
};

export function badRequest(message: string, hint = 'Correct it and try again.'): SpoolgcError {
  return new SpoolgcError('INVALID_ARGUMENT', message, hint);
}

/** Undefined if the fault is ours. */
function explained(error: unknown, request: FastifyRequest): SpoolgcError | ApiError | undefined {
  if (error instanceof SpoolgcError || error instanceof ApiError) return error;
  const { code, statusCode = 500 } = Object(error) as Partial<FastifyError>;
  if (statusCode === 413) {
    const message = `The request is larger than ${formatCount(request.routeOptions.bodyLimit)} bytes.`;
    return new SpoolgcError('LIMIT_EXCEEDED', message, 'Send less at a time, and a large message by itself.');
  }
  if (statusCode === 415) {
    const hint = 'Send JSON as application/json. A message may have any type of the form type/subtype.';
    return new ApiError('UNSUPPORTED_TYPE', 'This call does not take that Content-Type.', hint);
  }
  if (code === 'FST_ERR_BAD_URL') return badRequest('The path is not percent-encoded UTF-8.');
  return statusCode < 500 || request.raw.errored
    ? badRequest('The request is malformed, or cut short.')
    : undefined;
}

/** Many clients read no reply until they have sent all, and would see only a broken pipe. */
async function skipBody(request: IncomingMessage): Promise<void> {
  request.unpipe().removeAllListeners('readable').resume();
  await settlesWithin(finished(request), 2 * SECOND);
}

/** A request that fails before its token is read has no rights at all. */
function isKnownClient({ rights }: Partial<FastifyRequest>): boolean {
  return Boolean(rights?.length);
}

/** How long the rest of an upload is skipped once its refusal is sent. docs/http.md states it. */
const LINGER = 60 * SECOND;

/** The whole reply goes out at once, but its end, which closes the connection, waits for a slow upload. */
async function* lingering(bytes: Buffer, request: IncomingMessage): AsyncGenerator<Buffer> {
  yield bytes;
  await settlesWithin(finished(request), LINGER);
}

export async function sendError(
  error: unknown,
  request: FastifyRequest,
  reply: FastifyReply,
  logger: ServeOptions['logger'],
): Promise<void> {
  const known = explained(error, request);
  if (!known) {
    const text = error instanceof Error ? error.stack : messageOf(error);
    const store = /^\/stores\/([^/]+)\//.exec(request.originalUrl)?.[1];
    logger?.error({ store, route: request.routeOptions.url, error: text }, 'a request failed');
  }
  const { code, message, hint } =
    known ?? new ApiError('INTERNAL', 'The request failed.', "See the daemon's log.");
  const status = STATUS[code];
  if (!request.raw.complete) await skipBody(request.raw);
  if (!request.raw.complete) reply.header('Connection', 'close');
  if (status === 401) reply.header('WWW-Authenticate', 'Bearer realm="spoolgc"');
  if (status === 429 || status === 503) reply.header('Retry-After', '1');
  const bytes = Buffer.from(JSON.stringify({ error: { code, message, hint } }));
  // A client without a token gets no more of the daemon's time.
  const lingers = !request.raw.complete && !request.raw.destroyed && isKnownClient(request);
  await reply
    .code(status)
    .type('application/json; charset=utf-8')
    .header('Content-Length', bytes.length)
    .send(lingers ? Readable.from(lingering(bytes, request.raw)) : bytes);
}
