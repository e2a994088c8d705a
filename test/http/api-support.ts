import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, onTestFinished } from 'vitest';
import { serve } from '../../src/http/server.js';
import { type Engine, freshStore, sqlite } from '../support/engines.js';

export const TOKEN = 'a-token-with-all-rights';
export const LOOPBACK = { host: '127.0.0.1', port: 0 };

export function clientOf(url: string, token = TOKEN) {
  /** A plain object is sent as JSON. */
  async function call(method: string, path: string, body?, headers = {}) {
    const isJson = body?.constructor === Object;
    const response = await fetch(`${url}v1/${path}`, {
      method,
      body: isJson ? JSON.stringify(body) : body,
      headers: {
        authorization: `Bearer ${token}`,
        ...(isJson && { 'content-type': 'application/json' }),
        ...headers,
      },
      duplex: 'half',
    });
    const bytes = Buffer.from(await response.arrayBuffer());
    const json = response.headers.has('content-disposition') ? undefined : JSON.parse(bytes.toString());
    return { status: response.status, headers: response.headers, bytes, json };
  }
  const succeeding = (method: string) => async (path: string, body?, headers?) => {
    const { status, json } = await call(method, path, body, headers);
    expect(status, JSON.stringify(json)).toBe(200);
    return json;
  };
  /** As "400 INVALID_ARGUMENT The message". */
  async function refusal(...args: Parameters<typeof call>) {
    const { status, json } = await call(...args);
    expect(json.error?.hint, JSON.stringify(json)).toBeTruthy();
    return `${status} ${json.error.code} ${json.error.message}`;
  }
  return { url, call, refusal, get: succeeding('GET'), post: succeeding('POST'), put: succeeding('PUT') };
}

/** A store with the subscription `s` to the topic `t`, served with no collector at work. */
export async function servedStore({ engine = sqlite as Engine, limits = {} } = {}) {
  const { store, db } = await freshStore(engine);
  await store.subscribe('s', { topic: 't' });
  const logged = [];
  const server = await serve(LOOPBACK, {
    apiTokens: [{ token: TOKEN }],
    root: { routes: new Map(), store: () => store },
    logger: { error: (fields) => logged.push(fields) },
    limits,
  });
  onTestFinished(async () => {
    await server.close();
    expect(logged).toEqual([]);
  });
  return { store, db, server, ...clientOf(server.url) };
}

export function head(method: string, path: string, ...headers: string[]): string {
  return [
    `${method} /v1/${path} HTTP/1.1`,
    'Host: localhost',
    `Authorization: Bearer ${TOKEN}`,
    ...headers,
    '',
    '',
  ].join('\r\n');
}

export const POLL = `${head('POST', 'subscriptions/s/receive', 'Content-Type: application/json', 'Content-Length: 14')}{"wait":"50s"}`;

/** A client that sends just these bytes, and can stall or hang up at any point. */
export async function rawClient(url: string, ...pieces: (string | Buffer)[]) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  onTestFinished(() => void socket.destroy());
  let heard = '';
  socket.on('data', (bytes) => (heard += bytes.toString('latin1')));
  const closed = new Promise<string>((resolve) => socket.once('close', () => resolve(heard)));
  await once(socket, 'connect');
  for (const piece of pieces) socket.write(piece);
  return { socket, closed, heard: () => heard };
}
