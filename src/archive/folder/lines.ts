import { isUtf8 } from 'node:buffer';
import { SpoolgcError } from '../../core/errors.js';
import { formatId, type Id } from '../../core/ids.js';
import type { LineBuffer } from './line-buffer.js';

// A message as one line of JSON.

export type Bytes = Iterable<Buffer> | AsyncIterable<Buffer>;

export interface NewPart {
  readonly name: string;
  readonly contentType: string | undefined;
  readonly size: number;
  /** Parts of one segment with the same key are read and stored once. A part with a key always gets a file. */
  readonly key?: string | undefined;
  readonly data: Buffer | (() => Bytes);
}

export interface NewMessage {
  readonly id: Id;
  readonly topic: string;
  readonly createdAt: number;
  readonly orderingKey: string | undefined;
  /** As JSON. */
  readonly properties: string;
  /** The first is the body. */
  readonly parts: readonly NewPart[];
}

/** It has one of `text`, `base64` and `file`. */
export interface LinePart {
  readonly name: string;
  readonly contentType?: string;
  readonly size: number;
  readonly text?: string;
  readonly base64?: string;
  readonly file?: string;
}

export interface Line {
  readonly id: string;
  readonly topic: string;
  readonly publishedAt: string;
  readonly orderingKey?: string;
  readonly properties: Record<string, unknown>;
  readonly parts: readonly LinePart[];
}

/** A part's bytes, or the file that has them. */
export type Content = Buffer | string;

export function unfitMessage(id: Id, how: string): SpoolgcError {
  const message = `Message ${formatId(id)} cannot be archived: ${how}.`;
  return new SpoolgcError('MESSAGE_DAMAGED', message, 'Run `spoolgc check`.');
}

/** The text goes in as it is, so that no number is rounded. Text that is not JSON would spoil the line. */
function propertiesOf({ id, properties }: NewMessage): string {
  if (properties === '{}') return properties;
  try {
    JSON.parse(properties);
  } catch {
    throw unfitMessage(id, 'its properties are not JSON');
  }
  return properties.replace(/[\n\r]/g, ' ');
}

function field(name: string, value: string | undefined): string {
  return value === undefined ? '' : `,"${name}":${JSON.stringify(value)}`;
}

/** Neighbours are mostly published in the same millisecond, and formatting a date is slow. */
const lastTime = { ms: NaN, text: '' };

export function encodeLine(out: LineBuffer, message: NewMessage, contents: readonly Content[]): void {
  const { id, topic, createdAt, orderingKey, parts } = message;
  if (createdAt !== lastTime.ms)
    [lastTime.text, lastTime.ms] = [new Date(createdAt).toISOString(), createdAt];
  let text = `{"id":"${formatId(id)}"${field('topic', topic)},"publishedAt":"${lastTime.text}"`;
  text += `${field('orderingKey', orderingKey)},"properties":${propertiesOf(message)},"parts":[`;
  parts.forEach(({ name, contentType, size }, partNo) => {
    const content = contents[partNo] as Content;
    text += `${partNo > 0 ? ',' : ''}{"name":${JSON.stringify(name)}${field('contentType', contentType)},"size":${size}`;
    if (typeof content === 'string') {
      text += `${field('file', content)}}`;
      return;
    }
    const isText = isUtf8(content);
    out.add(`${text},"${isText ? 'text' : 'base64'}":"`);
    if (isText) out.addEscaped(content);
    else out.add(content.toString('base64'), 'latin1');
    text = '"}';
  });
  out.add(`${text}]}\n`);
}

/** Undefined if the part is in a file. */
export function inlineBytes({ text, base64 }: LinePart): Buffer | undefined {
  if (text !== undefined) return Buffer.from(text);
  return base64 === undefined ? undefined : Buffer.from(base64, 'base64');
}
