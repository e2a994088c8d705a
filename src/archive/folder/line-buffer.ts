/** How JSON writes each byte that may not stand for itself in a string. */
const ESCAPES = Array.from({ length: 128 }, (_, byte) =>
  Buffer.from(JSON.stringify(String.fromCharCode(byte)).slice(1, -1)),
);
const NEEDS_ESCAPE = Uint8Array.from({ length: 256 }, (_, byte) => Number((ESCAPES[byte]?.length ?? 1) > 1));
const LONGEST_ESCAPE = 6;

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
    let end = this.length;
    for (let at = 0, size = text.length; at < size; at++) {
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
