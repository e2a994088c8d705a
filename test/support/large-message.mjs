import { createHash } from 'node:crypto';

const block = createHash('shake128', { outputLength: 1_000_000 }).update('block').digest();

/** No two megabytes are alike, in one stream or in two. */
async function* stream(label, megabytes, onChunk) {
  for (let index = 0; index < megabytes; index++) {
    const chunk = Buffer.from(block);
    chunk.write(`${label} ${index}`);
    onChunk?.();
    yield chunk;
  }
}

/** A body and a part, which can be made again from the label. */
export function largeMessage(label, megabytes, onChunk) {
  return {
    properties: { label },
    body: stream(`${label} body`, megabytes * 0.6, onChunk),
    parts: [{ name: 'attachment', data: stream(`${label} attachment`, megabytes * 0.4, onChunk) }],
  };
}
