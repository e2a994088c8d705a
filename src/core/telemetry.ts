import type * as OpenTelemetry from '@opentelemetry/api';
import { invalid, isPlainObject } from './arguments.js';
import { messageOf, SpoolgcError } from './errors.js';
import { clipError, KiB } from './limits.js';
import { VERSION } from './package.js';

/** The headers that carry a trace, such as `traceparent` and `tracestate`. */
export type TraceContext = Readonly<Record<string, string>>;

const TRACE_CONTEXT_BYTES = 8 * KiB;
/** Where every copy of the API's first major version keeps the SDK that has been registered. */
const REGISTRY = Symbol.for('opentelemetry.js.api.1');

let api: typeof OpenTelemetry | undefined;
let loading: Promise<void> | undefined;

async function load(): Promise<void> {
  try {
    api = await import('@opentelemetry/api');
  } catch {
    // It is an optional peer.
  }
}

/** @internal */
export function loadTelemetry(): Promise<void> {
  return (loading ??= load());
}

/** @internal Undefined, at next to no cost, unless the application has the API and has set up an SDK. */
export function telemetry(): typeof OpenTelemetry | undefined {
  return REGISTRY in globalThis ? api : undefined;
}

const fits = (headers: object) => Buffer.byteLength(JSON.stringify(headers)) <= TRACE_CONTEXT_BYTES;

export function checkTraceContext(value: unknown, what: string): TraceContext {
  if (
    isPlainObject(value) &&
    Object.values(value).every((header) => typeof header === 'string') &&
    fits(value)
  )
    return { ...value } as TraceContext;
  throw invalid(what, value, 'an object of text headers, such as traceparent, of at most 8 KiB');
}

/** The W3C headers of a request. As that standard asks, a trace that cannot be read is left out, and refuses nothing. */
export function traceContextIn({
  traceparent,
  tracestate,
}: Record<string, unknown>): TraceContext | undefined {
  if (typeof traceparent !== 'string' || !/^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}$/.test(traceparent))
    return undefined;
  return typeof tracestate === 'string' && tracestate.length <= 512
    ? { traceparent, tracestate }
    : { traceparent };
}

/** @internal A span by the conventions for messaging. */
export interface MessagingSpan {
  readonly operation: 'send' | 'receive' | 'process';
  readonly topic: string | undefined;
  readonly subscription?: string | undefined;
  readonly messages: readonly { readonly id: string; readonly traceContext?: TraceContext | undefined }[];
  readonly startTime?: number;
}

const KINDS = { send: 'PRODUCER', receive: 'CLIENT', process: 'CONSUMER' } as const;

/**
 * @internal Runs `act` in a new span, which ends when it has. `act` gets the span's own headers. A lone message's
 * trace goes on in the span that sends or processes it, and those of several are linked.
 */
export function inSpan<T>(
  { context, propagation, trace, ROOT_CONTEXT, SpanKind, SpanStatusCode }: typeof OpenTelemetry,
  { operation, topic, subscription, messages, startTime }: MessagingSpan,
  act: (headers: TraceContext | undefined) => T,
): T {
  const origins = messages.flatMap(({ traceContext }) =>
    traceContext ? propagation.extract(ROOT_CONTEXT, traceContext) : [],
  );
  const lone = messages.length === 1 ? messages[0] : undefined;
  // A worker's active context is that of whoever started it, or last woke it.
  const parent =
    (lone && operation !== 'receive' && origins[0]) ||
    (operation === 'process' ? ROOT_CONTEXT : context.active());
  const attributes = {
    'messaging.system': 'spoolgc',
    'messaging.operation.name': operation,
    'messaging.operation.type': operation,
    'messaging.destination.name': topic,
    'messaging.destination.subscription.name': subscription,
    ...(lone ? { 'messaging.message.id': lone.id } : { 'messaging.batch.message_count': messages.length }),
  };
  const links = origins
    .flatMap((origin) => trace.getSpanContext(origin) ?? [])
    .map((linked) => ({ context: linked }));
  const name = topic === undefined ? operation : `${operation} ${topic}`;
  const span = trace
    .getTracer('spoolgc', VERSION)
    .startSpan(name, { kind: SpanKind[KINDS[operation]], attributes, links, startTime }, parent);
  const fail = (error: unknown): never => {
    const type = error instanceof SpoolgcError ? error.code : (Object(error) as { name?: unknown }).name;
    span.setAttribute('error.type', typeof type === 'string' ? type : '_OTHER');
    span.setStatus({ code: SpanStatusCode.ERROR, message: clipError(messageOf(error)) }).end();
    throw error;
  };
  const succeed = <R>(result: R): R => {
    span.end();
    return result;
  };

  const active = trace.setSpan(parent, span);
  const headers: Record<string, string> = {};
  if (operation === 'send') propagation.inject(active, headers);
  try {
    const result = context.with(
      active,
      act,
      undefined,
      Object.keys(headers).length > 0 && fits(headers) ? headers : undefined,
    );
    return result instanceof Promise ? (result.then(succeed, fail) as T) : succeed(result);
  } catch (error) {
    return fail(error);
  }
}
