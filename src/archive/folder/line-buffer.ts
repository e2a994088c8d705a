/** How JSON writes each byte that may not stand for itself in a string. */
const ESCAPES = Array.from({ length: 128 }, (_, byte) =>
  Buffer.from(JSON.stringify(String.fromCharCode(byte)).slice(1, -1)),
);
const NEEDS_ESCAPE = Uint8Array.from({ length: 256 }, (_, byte) => Number((ESCAPES[byte]?.length ?? 1) > 1));
const LONGEST_ESCAPE = 6;

/** Whether any of four bytes may be a control character, a quote or a backslash. */
function mayNeedEscape(word: number): boolean {
  const below = (word - 0x20202020) | ((word ^ 0x22222222) - 0x01010101) | ((word ^ 0x5c5c5c5c) - 0x01010101);
  return (below & ~word & 0x80808080) !== 0;
}

const viewOf = (bytes: Buffer) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** JSON text, gathered as UTF-8. It grows as needed. */
export class LineBuffer {
  #data: Buffer;
  length = 0;

  constructor(capacity: number) {
    this.#data = Buffer.allocUnsafe(capacity);
  }

  get bytes(): Buffer {
    return this.#data.subarray(0, this.length);
  }

  add(text: string, encoding: 'utf8' | 'latin1' = 'utf8'): void {
    // A unit of UTF-16 takes three bytes at most.
    this.length += this.#reserve(3 * text.length).write(text, this.length, encoding);
  }

  /** Valid UTF-8 as the inside of a JSON string. Decoding it for `JSON.stringify` takes three times as long. */
  addEscaped(text: Buffer): void {
    const data = this.#reserve(LONGEST_ESCAPE * text.length);
    const [from, to] = [viewOf(text), viewOf(data)];
    let end = this.length;
    for (let at = 0, size = text.length; at < size; at++) {
      for (; at + 4 < size; at += 4, end += 4) {
        const word = from.getInt32(at, true);
        if (mayNeedEscape(word)) break;
        to.setInt32(end, word, true);
      }
      const byte = text[at] as number;
      if (NEEDS_ESCAPE[byte] === 0) data[end++] = byte;
      else {
        const escape = ESCAPES[byte] as Buffer;
        for (let index = 0; index < escape.length; index++) data[end++] = escape[index] as number;
      }
    }
    this.length = end;
  }

  #reserve(bytes: number): Buffer {
    if (this.length + bytes > this.#data.length)
      this.#data = Buffer.concat([this.bytes], Math.ceil(1.25 * (this.length + bytes)));
    return this.#data;
  }
}
