import { isUtf8 } from 'node:buffer';
import type { ServerResponse } from 'node:http';
import { setImmediate } from 'node:timers/promises';
import { Type } from 'typebox';
import { invalid } from '../../core/arguments.js';
import { parseDuration, spellDuration } from '../../core/units.js';
import type { Delivery } from '../../delivery/delivery.js';
import type { Part } from '../../store/message.js';
import { HTTP_LIMITS, type HttpLimits } from '../limits.js';
import type { Traffic } from '../traffic.js';
import { describeMessage, MESSAGE, PART } from './messages.js';
import {
  optionalFields,
  type Api,
  BY_NAME,
  count,
  duration,
  fields,
  flag,
  replies,
  text,
} from './schemas.js';

const DELIVERY = Type.Object({
  ...MESSAGE,
  receipt: text('For ack, nack and renew, on any daemon of the store.'),
  subscription: Type.String(),
  attempt: Type.Integer({ minimum: 1 }),
  parts: Type.Array(
    Type.Object({ ...PART, text: Type.Optional(Type.String()), base64: Type.Optional(Type.String()) }),
    {
      description: 'The first is the body. A part with neither text nor base64 is to be fetched.',
    },
  ),
});

const RECEIPTS = Type.Array(Type.String(), { maxItems: HTTP_LIMITS.items });

/** In JSON, each of these takes six bytes. */
// eslint-disable-next-line no-control-regex
const CONTROLS = /[\0-\x08\x0b\x0e-\x1f]/;

async function contentOf(part: Part): Promise<{ text?: string; base64?: string }> {
  // One that cannot be read holds up no other delivery. Fetching it gives the reason.
  const bytes = await part.bytes().catch(() => undefined);
  if (!bytes) return {};
  const text = isUtf8(bytes) ? bytes.toString() : undefined;
  return text === undefined || CONTROLS.test(text) ? { base64: bytes.toString('base64') } : { text };
}

/** As many of the deliveries as fit one reply, and at least one. */
async function describeDeliveries(deliveries: Delivery[], inline: boolean, limits: HttpLimits) {
  const described = [];
  let [room, roomForParts] = [limits.replyBytes, limits.replyBytes];
  for (const delivery of deliveries) {
    const { receipt, subscription, attempt } = delivery;
    // A spread would copy each field, which is slow enough to show in a batch.
    const entry = Object.assign(describeMessage(delivery), { receipt, subscription, attempt });
    room -= Buffer.byteLength(JSON.stringify(entry));
    if (room < 0 && described.length > 0) break;
    for (const [index, part] of delivery.parts.entries()) {
      if (!inline || part.size > Math.min(limits.smallBytes, roomForParts)) continue;
      roomForParts -= part.size;
      Object.assign(entry.parts[index] as object, await contentOf(part));
    }
    described.push(entry);
  }
  return described;
}

/** SQLite answers without a look at the sockets, and a write to a client that has gone seems to succeed. */
async function noticeHangUps(): Promise<void> {
  // The first may come before the event loop has polled again.
  await setImmediate();
  await setImmediate();
}

/** Resolves when the response is over. If it was not all written, no client can have read it. */
function wasWritten(response: ServerResponse): Promise<boolean> {
  return new Promise((resolve) => {
    const { socket } = response.req;
    if (response.destroyed || socket.destroyed) resolve(false);
    // Node also finishes a response whose last write has failed.
    response.once('finish', () => resolve(!socket.errored)).once('close', () => resolve(false));
  });
}

export function addConsuming(api: Api, traffic: Traffic): void {
  const { limits } = traffic;

  api.post(
    '/subscriptions/:name/receive',
    {
      // So that a poll never counts as a large transfer while it waits.
      bodyLimit: limits.smallBytes,
      schema: {
        operationId: 'receive',
        summary: 'Lease deliveries, waiting for the first',
        params: BY_NAME,
        body: optionalFields({
          max: count('The most deliveries. 1 by default.'),
          wait: duration('How long to wait for one, from 0 (the default) to a minute'),
          lease: duration("In place of the subscription's lease"),
          inline: flag('Put small parts in the reply. True by default.'),
        }),
        response: replies('The deliveries, if any.', { deliveries: Type.Array(DELIVERY) }),
      },
    },
    async ({ store, params, body: { max = 1, lease, inline = true, ...body } }, reply) => {
      const wait = parseDuration(body.wait ?? 0, 'wait', 0);
      if (wait > limits.wait)
        throw invalid('wait', body.wait, `at most ${spellDuration(limits.wait)}`, 'Ask again when it ends.');
      if (wait > 0) traffic.admit('polls', reply.raw);
      const signal = traffic.signalFor(reply.raw);
      const leased = await store
        .receive(params.name, { max, lease, wait, signal })
        .catch((error: unknown) => {
          if (signal.aborted) return [];
          throw error;
        });
      // If giving back fails, the leases run out.
      const giveBack = async (unsent: Delivery[]) => {
        if (unsent.length > 0) await store.giveBack(unsent).catch(() => undefined);
      };
      const deliveries = await describeDeliveries(leased, inline, limits);
      await giveBack(leased.splice(deliveries.length));
      if (leased.length > 0) await noticeHangUps();
      const written = wasWritten(reply.raw);
      void reply.send({ deliveries });
      if (!(await written)) await giveBack(leased);
    },
  );

  api.post(
    '/ack',
    {
      schema: {
        operationId: 'ack',
        summary: 'Acknowledge deliveries',
        body: fields({ receipts: RECEIPTS }),
        response: replies('Done.', { acknowledged: 'integer' }),
      },
    },
    ({ store, body }) => store.ack(body.receipts),
  );

  api.post(
    '/nack',
    {
      schema: {
        operationId: 'nack',
        summary: 'End attempts as failed',
        body: fields({
          receipts: RECEIPTS,
          error: Type.Optional(text('Why they failed.')),
          delay: Type.Optional(duration("When to try again, in place of the subscription's backoff")),
        }),
        response: replies('Done.'),
      },
    },
    ({ store, body: { receipts, ...options } }) => store.nack(receipts, options).then(() => ({})),
  );

  api.post(
    '/renew',
    {
      schema: {
        operationId: 'renew',
        summary: 'Start leases anew',
        body: fields({ receipts: RECEIPTS, lease: Type.Optional(duration('Another length')) }),
        response: replies('Done. The receipts stay valid.'),
      },
    },
    ({ store, body: { receipts, ...options } }) => store.renew(receipts, options).then(() => ({})),
  );
}
