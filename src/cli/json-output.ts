import { printable, printLines, write } from './terminal.js';

export function printJson(value: unknown): Promise<void> {
  return printLines(JSON.stringify(value ?? null, null, 2).split('\n'));
}

/** A JSON array on stdout that is written as its items come, so that it is never all in memory. */
export class JsonArray {
  private opening = '[\n';

  async add(items: readonly unknown[]): Promise<void> {
    if (items.length === 0) return;
    await write(this.opening + items.map((item) => `  ${printable(JSON.stringify(item))}`).join(',\n'));
    this.opening = ',\n';
  }

  end(): Promise<void> {
    return write(this.opening === '[\n' ? '[]\n' : '\n]\n');
  }
}
