import { type FileHandle, mkdtemp, open, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { quoted } from '../../core/errors.js';
import { KiB } from '../../core/limits.js';
import type { Delivery, Part } from '../../index.js';
import { causeOf, CliError } from '../errors.js';

/** Linux refuses to start a program if one variable, with its name, is over 128 KiB. */
const LONGEST_VARIABLE = 64 * KiB;

/** A delivery as a program gets it. */
export interface Handover {
  /** The descriptor of a file with the whole body. */
  readonly stdin: number;
  readonly variables: NodeJS.ProcessEnv;
}

const newFolder = () => mkdtemp(resolve(tmpdir(), 'spoolgc-work-'));

/** Called before receiving, so that a bad folder costs no message an attempt. */
export async function checkTemporaryFolder(): Promise<void> {
  const folder = await newFolder().catch((error: unknown) => {
    const message = `Messages cannot be written to ${quoted(tmpdir())}: ${causeOf(error)}.`;
    throw new CliError(message, 'Set TMPDIR to a folder that this user may write.');
  });
  await rm(folder, { recursive: true });
}

/** Undefined, which leaves the variable unset, if an environment cannot hold the text. */
function asVariable(text: string | undefined): string | undefined {
  return text?.includes('\0') || Buffer.byteLength(text ?? '') > LONGEST_VARIABLE ? undefined : text;
}

async function describe(delivery: Delivery, folder: string, signal: AbortSignal): Promise<NodeJS.ProcessEnv> {
  const { id, topic, subscription, attempt, publishedAt, contentType, orderingKey, properties } = delivery;
  const { traceContext } = delivery;
  const parts = [];
  for (const [index, part] of delivery.parts.slice(1).entries()) {
    // The publisher chose the name, so it has no place in a path.
    const path = join(folder, `part-${index + 1}`);
    await writeFile(path, part.stream(), { signal });
    parts.push({ name: part.name, contentType: part.contentType, size: part.size, path });
  }
  const file = join(folder, 'message.json');
  const facts = {
    id,
    topic,
    subscription,
    attempt,
    publishedAt,
    contentType,
    orderingKey,
    properties,
    parts,
  };
  await writeFile(file, JSON.stringify(facts));
  const variables = {
    SPOOLGC_MESSAGE_ID: id,
    SPOOLGC_TOPIC: topic,
    SPOOLGC_SUBSCRIPTION: subscription,
    SPOOLGC_ATTEMPT: String(attempt),
    SPOOLGC_PUBLISHED_AT: publishedAt.toISOString(),
    SPOOLGC_CONTENT_TYPE: contentType,
    SPOOLGC_ORDERING_KEY: orderingKey,
    SPOOLGC_PROPERTIES: JSON.stringify(properties),
    SPOOLGC_PARTS: JSON.stringify(parts),
    SPOOLGC_MESSAGE_FILE: file,
    ...(traceContext?.traceparent && {
      TRACEPARENT: traceContext.traceparent,
      TRACESTATE: traceContext.tracestate,
    }),
  };
  return Object.fromEntries(Object.entries(variables).map(([name, text]) => [name, asVariable(text)]));
}

/** A file and not a pipe: were this process killed, a pipe would end just as a whole body does. */
async function openCopy(body: Part, path: string, signal: AbortSignal): Promise<FileHandle> {
  await writeFile(path, body.stream(), { signal });
  const copy = await open(path, 'r');
  await rm(path);
  return copy;
}

/** Streams the whole message into a private folder, which lasts until `use` is done. */
export async function handOver(
  delivery: Delivery,
  signal: AbortSignal,
  use: (handover: Handover) => Promise<void>,
): Promise<void> {
  const folder = await newFolder();
  let body: FileHandle | undefined;
  try {
    body = await openCopy(delivery.part('body'), join(folder, 'body'), signal);
    await use({ stdin: body.fd, variables: await describe(delivery, folder, signal) });
  } finally {
    // Work that is done must not be failed, and done again, over a file that stays.
    await Promise.allSettled([body?.close(), rm(folder, { recursive: true, force: true })]);
  }
}
