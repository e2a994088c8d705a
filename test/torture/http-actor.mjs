// A process of the fault run that knows only the daemons' HTTP API. Its address is the folder with their URLs.
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  address,
  anySize,
  anyTopic,
  EXPECTED,
  forever,
  noteFailure,
  random,
  record,
  role,
  subscription,
} from './acting.mjs';
import { API_TOKEN, DAEMON_FILES, SUBSCRIPTIONS } from './constants.mjs';
import { digestOf } from './digest.mjs';

EXPECTED.push('DAEMON_AWAY');

const anyDaemon = () => random.below(DAEMON_FILES.length);
const another = (daemon) => (daemon + 1) % DAEMON_FILES.length;

function exchange(daemon, path, { body, type = 'application/json', timeout = 5_000, hangsUp = false }) {
  return new Promise((resolve, reject) => {
    const url = new URL(`/v1${path}`, readFileSync(join(address, DAEMON_FILES[daemon]), 'utf8'));
    const headers = { authorization: `Bearer ${API_TOKEN}`, ...(body && { 'content-type': type }) };
    const options = { method: body ? 'POST' : 'GET', headers, signal: AbortSignal.timeout(timeout) };
    const sent = request(url, options, (reply) =>
      buffer(reply).then((bytes) => resolve({ status: reply.statusCode, bytes }), reject),
    ).on('error', reject);
    if (hangsUp) sent.write(body, () => setTimeout(() => sent.destroy(), 100, record('hung-up')));
    else sent.end(body);
  });
}

/** Returns the reply's bytes. A refusal is thrown with its code. */
async function call(daemon, path, options = {}) {
  const { status, bytes } = await exchange(daemon, path, options).catch((cause) => {
    throw Object.assign(new Error('No answer.', { cause }), { code: 'DAEMON_AWAY' });
  });
  if (status === 200) return bytes;
  throw Object.assign(new Error(`${path}: ${status} ${bytes}`), { code: JSON.parse(bytes).error?.code });
}

const post = async (daemon, path, fields, options) =>
  JSON.parse(await call(daemon, path, { body: JSON.stringify(fields), ...options }));

/** Sends a message until a daemon confirms it, always with the same idempotency key. */
async function publish(hangsUp) {
  const [topic, mark] = [anyTopic(), randomUUID()];
  const body = Buffer.alloc(hangsUp ? 1_500_000 : anySize(), mark);
  const properties = JSON.stringify({ digest: digestOf(body), mark });
  const path = `/topics/${topic}/messages?${new URLSearchParams({ properties, idempotencyKey: mark })}`;
  if (hangsUp) record('undone', mark);
  for (let daemon = anyDaemon(); ; daemon = another(daemon)) {
    const reply = await call(daemon, path, { body, type: 'application/octet-stream', hangsUp }).catch(
      noteFailure,
    );
    if (hangsUp) return;
    if (reply) {
      const { id } = JSON.parse(reply);
      record('confirmed', id, ...Object.keys(SUBSCRIPTIONS).filter((name) => SUBSCRIPTIONS[name] === topic));
      return record('posted', mark, id);
    }
    await sleep(100);
  }
}

async function isIntact(daemon, { id, parts, properties }) {
  const all = [];
  for (const { name, text, base64 } of parts) {
    if (text !== undefined) all.push(Buffer.from(text));
    else if (base64 !== undefined) all.push(Buffer.from(base64, 'base64'));
    else all.push(await call(daemon, `/messages/${id}/parts/${name}`));
  }
  return digestOf(Buffer.concat(all)) === properties.digest;
}

/** Receives from one daemon, and takes the receipts to the other. */
async function consume() {
  const giver = anyDaemon();
  const taker = another(giver);
  // Now and then it hangs up in the long poll.
  const timeout = random.below(8) === 0 ? random.below(50) : undefined;
  const path = `/subscriptions/${subscription}/receive`;
  const { deliveries } = await post(giver, path, { max: 20, wait: '1s' }, { timeout });
  if (deliveries.length === 0) return;
  const receipts = deliveries.map(({ receipt }) => receipt);
  // After a nack they must come again, or they count as undelivered.
  if (random.below(8) === 0) return post(taker, '/nack', { receipts, error: 'Not now.' });
  if (random.below(4) === 0) await post(taker, '/renew', { receipts });
  for (const delivery of deliveries) {
    const { id, properties } = delivery;
    record((await isIntact(taker, delivery)) ? 'delivered' : 'damaged', id, subscription);
    if (!properties.mark) continue;
    record('seen', properties.mark);
    record('fetched', properties.mark, id);
  }
  const { acknowledged } = await post(taker, '/ack', { receipts });
  if (acknowledged === receipts.length) for (const { id } of deliveries) record('relayed', id, subscription);
}

let rounds = 0;
await forever(role === 'http-publisher' ? () => publish(rounds++ % 20 === 3) : consume, 100);
