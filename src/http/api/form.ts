import { randomUUID } from 'node:crypto';
import { type FileHandle, open, unlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { MIMEType } from 'node:util';
import type { FastifyRequest } from 'fastify';
import { pastLimit } from '../../core/arguments.js';
import { messageOf, quoted, SpoolgcError } from '../../core/errors.js';
import { FRAGMENT_BYTES, LIMITS, MiB } from '../../core/limits.js';
import type { NewMessage, NewPart } from '../../publish/draft.js';
import { BODY } from '../../store/message.js';
import { badRequest } from './errors.js';

const IN_MEMORY = MiB;

export function tooLarge(size: number, limit: number): SpoolgcError {
  return pastLimit(
    'The message is too large',
    size,
    limit,
    'bytes',
    "Publish less, or raise the store's maxMessageSize.",
  );
}

/** Bytes that wait: in memory at first, and then in a file without a name, which not even a kill leaves behind. */
class Scratch {
  size = 0;
  private readonly head: Buffer[] = [];
  private headSize = 0;
  private file: FileHandle | undefined;

  async append(chunk: Buffer): Promise<void> {
    this.size += chunk.length;
    if (this.size <= IN_MEMORY) {
      this.head.push(chunk);
      this.headSize = this.size;
      return;
    }
    try {
      if (!this.file) {
        const path = join(tmpdir(), `spoolgc-${randomUUID()}`);
        this.file = await open(path, 'ax+', 0o600);
        await unlink(path);
      }
      await this.file.appendFile(chunk);
    } catch (cause) {
      const message = `The daemon cannot keep the form in its temporary folder: ${messageOf(cause)}.`;
      throw new SpoolgcError('DISK_FULL', message, 'Nothing was published. Give it a TMPDIR with room.', {
        cause,
      });
    }
  }

  /** Once all is appended. */
  slice(start: number, end: number): Buffer | AsyncIterable<Buffer> {
    if (this.head.length !== 1) this.head.push(Buffer.concat(this.head.splice(0)));
    const first = (this.head[0] as Buffer).subarray(start, end);
    return this.file && end > this.headSize ? this.read(first, this.file, start + first.length, end) : first;
  }

  private async *read(first: Buffer, file: FileHandle, start: number, end: number): AsyncGenerator<Buffer> {
    yield first;
    // The store copies each chunk before it asks for the next.
    const buffer = Buffer.allocUnsafe(FRAGMENT_BYTES);
    for (let at = start; at < end;) {
      const { bytesRead } = await file.read(buffer, 0, Math.min(buffer.length, end - at), at - this.headSize);
      if (bytesRead === 0) throw new Error('the temporary file is cut short');
      at += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  }

  async close(): Promise<void> {
    await this.file?.close();
  }
}

/** Counts the parts that pass, since the parser skips without a word any that it finds no name for. */
function countParts({ raw, headers }: FastifyRequest): () => number {
  const delimiter = Buffer.from(
    `\r\n--${new MIMEType(headers['content-type'] ?? '').params.get('boundary') ?? ''}`,
  );
  let [tail, delimiters] = [Buffer.from('\r\n'), 0];
  const countIn = (bytes: Buffer) => {
    for (let at = bytes.indexOf(delimiter); at >= 0; at = bytes.indexOf(delimiter, at + 1)) delimiters++;
  };
  const overlap = delimiter.length - 1;
  raw.on('data', (chunk: Buffer) => {
    countIn(Buffer.concat([tail, chunk.subarray(0, overlap)]));
    countIn(chunk);
    tail = Buffer.concat([tail, chunk.subarray(-overlap)]).subarray(-overlap);
  });
  return () => delimiters - 1;
}

async function readParts(request: FastifyRequest, scratch: Scratch, limit: number): Promise<NewPart[]> {
  const found = [];
  try {
    // A field that is no file would be decoded as text, and cut off at a limit.
    const options = {
      isPartAFile: () => true,
      limits: { fileSize: Infinity, parts: 4 * LIMITS.partsPerMessage },
    };
    const partsSent = countParts(request);
    for await (const part of request.files(options)) {
      if (found.length > LIMITS.partsPerMessage)
        throw pastLimit(
          'The message has too many parts',
          found.length,
          LIMITS.partsPerMessage,
          'so far',
          'Archive them as one.',
        );
      if (!/^(7bit|8bit|binary)$/.test(part.encoding))
        throw badRequest(
          `Part ${quoted(part.fieldname)} has a Content-Transfer-Encoding.`,
          'Send its bytes as they are.',
        );
      const start = scratch.size;
      for await (const chunk of part.file as AsyncIterable<Buffer>) {
        if (scratch.size + chunk.length > limit) throw tooLarge(scratch.size + chunk.length, limit);
        await scratch.append(chunk);
      }
      found.push({ name: part.fieldname, contentType: part.mimetype, start, end: scratch.size });
    }
    if (found.length < partsSent())
      throw badRequest(
        'A part of the form has no name.',
        'Give each a header Content-Disposition: form-data; name="NAME".',
      );
  } catch (error) {
    if (error instanceof SpoolgcError) throw error;
    throw badRequest(`The form cannot be read: ${quoted(messageOf(error))}.`, 'Nothing was published.');
  }
  if (found.length === 0) throw badRequest('The form has no field.', 'Send the body as the field "body".');
  return found.map(({ start, end, ...part }) => ({ ...part, data: scratch.slice(start, end) }));
}

/** The store needs the names of all parts before the bytes of the first, so the form is read to its end first. */
export async function withForm<T>(
  request: FastifyRequest,
  use: (content: NewMessage) => Promise<T>,
): Promise<T> {
  const { maxMessageSize } = await request.store.settings();
  const scratch = new Scratch();
  try {
    // The parser would wait for ever for a client that has gone already.
    if (request.raw.destroyed) throw badRequest('The request was cut short.');
    const parts = await readParts(request, scratch, maxMessageSize);
    const body = parts.find(({ name }) => name === BODY);
    return await use({
      body: body?.data,
      contentType: body?.contentType,
      parts: parts.filter((part) => part !== body),
    });
  } finally {
    await scratch.close();
  }
}
