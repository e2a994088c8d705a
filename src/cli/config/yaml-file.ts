import {
  isAlias,
  isMap,
  isScalar,
  isSeq,
  LineCounter,
  parseDocument,
  type Document,
  type YAMLError,
} from 'yaml';
import { quoted } from '../../core/errors.js';
import { MiB } from '../../core/limits.js';
import { CliError, usageError } from '../errors.js';
import { readText } from '../input.js';
import { mistake, type Origin } from './origin.js';

const LARGEST_FILE = 4 * MiB;

/** The library's messages quote the file, which can hold secrets. */
function syntaxProblem({ code }: YAMLError, line: string): [problem: string, hint: string] {
  const quote = "Put it in single quotes, as in schedule: '*/10 * * * * *'.";
  if (code === 'TAB_AS_INDENT') return ['The line is indented with a tab', 'YAML takes only spaces.'];
  if (code === 'MULTIPLE_DOCS') return ['A second document begins', 'Remove the line with ---.'];
  if (code === 'BAD_DQ_ESCAPE')
    return ['A backslash in double quotes begins an escape', 'Write \\\\ or / for it.'];
  if (line.startsWith('```')) return ['The line is a fence of Markdown', 'Remove the lines with ```.'];
  const special = /^\s*(?:[\w.-]+:|-)\s+([*@`%!&|>])/.exec(line)?.[1];
  if (special) return [`YAML does not read a value that starts with ${special} as text`, quote];
  if (/[[{][^"'[{]*\$\{/.test(line)) return ['A variable inside [ ] or { } needs quotes', "Write '${NAME}'."];
  if (code === 'MISSING_CHAR')
    return ['A quote, a bracket, a comma or a colon is missing', 'Look at this line and the one before it.'];
  return [
    'This is not valid YAML or JSON',
    'Check the indentation and the brackets, and that each key has a colon and a space after it.',
  ];
}

interface Source {
  readonly document: Document;
  readonly env: NodeJS.ProcessEnv;
  readonly placeOf: (offset: number) => string;
}

const offsetOf = (node: unknown) => (node as { range?: number[] } | null)?.range?.[0] ?? 0;

/** A value in the file, which knows its key and its line. */
export class FileValue {
  readonly origin: Origin;
  private readonly node: unknown;

  constructor(
    private readonly source: Source,
    node: unknown,
    private readonly path: string,
    offset: number,
  ) {
    this.origin = { kind: 'file', name: path || 'The file', place: source.placeOf(offset) };
    this.node = isAlias(node) ? node.resolve(source.document) : node;
    if (this.node === undefined)
      throw mistake(this.origin, 'starts with *, which YAML reads as an alias', 'Put it in single quotes.');
  }

  get isMap(): boolean {
    return isMap(this.node);
  }

  /** An explicit `null`, which takes back a default. */
  get isNull(): boolean {
    return /^(null|~)$/i.test(this.unquoted ?? '');
  }

  private get unquoted(): string | undefined {
    return isScalar(this.node) && this.node.type === 'PLAIN' ? String(this.node.value) : undefined;
  }

  /** The keys of a map, in order, with their values. */
  entries(expected = 'keys with values'): Map<string, FileValue> {
    if (!isMap(this.node)) throw this.wrongType(expected);
    const entries = new Map<string, FileValue>();
    for (const { key: keyNode, value } of this.node.items) {
      const key = isScalar(keyNode) ? String(keyNode.value) : '';
      const place = this.source.placeOf(offsetOf(keyNode));
      if (key === '<<')
        throw usageError(`${place}: Merging with << is not supported.`, 'Write shared options at the top.');
      // What cannot be a key may be a secret on a line that lacks its own.
      if (!/^[\p{L}\p{N} ._-]{1,64}$/u.test(key)) {
        const hint = 'A key is up to 64 letters, digits and . _ -, followed by a colon and a space.';
        throw usageError(`${place}: ${this.origin.name} has a key that is not a name.`, hint);
      }
      const entry = new FileValue(
        this.source,
        value,
        this.path ? `${this.path}.${key}` : key,
        offsetOf(keyNode),
      );
      const first = entries.get(key)?.origin.place;
      if (first) throw mistake(entry.origin, `is given twice, first at ${first}`, 'Keep one.');
      entries.set(key, entry);
    }
    return entries;
  }

  /** The items of a list. A single value is a list of one. */
  items(): FileValue[] {
    if (!isSeq(this.node)) return [this];
    return this.node.items.map((item) => new FileValue(this.source, item, this.path, offsetOf(item)));
  }

  /** As it was written, so that 1e3 and 007 are not taken for numbers, and with its variables filled in. */
  text(): string {
    const written = isScalar(this.node) ? String(this.node.value).trim() : '';
    if (written === '' || this.isNull) throw this.wrongType('a single value');
    if (/^(yes|no|on|off|true|false)$/i.test(this.unquoted ?? '')) {
      const hint = 'To do without it, leave it out or write null. If you mean the word, put it in quotes.';
      throw mistake(this.origin, `is not a switch, and cannot be ${written}`, hint);
    }
    if (/^[‘’“”„]/.test(written))
      throw mistake(this.origin, 'is in typographic quotes', `Use straight ones: ' or ".`);
    if (/^\$[A-Z_][A-Z\d_]*$/.test(this.unquoted ?? ''))
      throw mistake(
        this.origin,
        'looks like a variable without braces',
        'Write ${NAME}, or put it in quotes.',
      );
    return written.replace(/\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?/g, (found, name: string | undefined) =>
      found === '$${' ? '${' : this.variable(name),
    );
  }

  private variable(name: string | undefined): string {
    if (name === undefined)
      throw mistake(
        this.origin,
        'has a ${ that is not a variable',
        'Write ${NAME}, or $${ for the characters themselves.',
      );
    const value = Object.hasOwn(this.source.env, name) ? this.source.env[name]?.trim() : undefined;
    if (value) return value;
    const state = value === undefined ? 'not set' : 'empty';
    throw mistake(
      this.origin,
      `needs the variable ${name}, which is ${state}`,
      "Set it in the daemon's environment.",
    );
  }

  private wrongType(expected: string): CliError {
    const found = isSeq(this.node)
      ? 'a list'
      : isMap(this.node)
        ? 'keys with values'
        : isScalar(this.node) && String(this.node.value).trim() !== '' && !this.isNull && 'a single value';
    return found
      ? mistake(
          this.origin,
          `must be ${expected}, not ${found}`,
          'Check the indentation, and the space after each colon.',
        )
      : mistake(this.origin, 'has no value', 'Give it one. A value that starts with # or & needs quotes.');
  }
}

/** Reads YAML, of which JSON is a part. */
export async function readYamlFile(path: string, env: NodeJS.ProcessEnv): Promise<FileValue> {
  const saved = await readText(path, LARGEST_FILE).catch((error: unknown) => {
    throw error instanceof CliError ? usageError(error.message, error.hint) : error;
  });
  // Files that were joined have a byte-order mark at the start of each.
  const text = saved.replace(/\r\n?/g, '\n').replace(/^\ufeff/gm, '');
  const lines = text.split('\n');
  const lineCounter = new LineCounter();
  const document = parseDocument(text, {
    schema: 'failsafe',
    uniqueKeys: false,
    prettyErrors: false,
    lineCounter,
  });
  const refuse = (index: number, problem: string, hint: string) => {
    const key = /^\s*"?([\w.-]{1,64})"?:\s/.exec(lines[index] ?? '')?.[1];
    return usageError(`${path}, line ${index + 1}: ${key ? `${key}: ` : ''}${problem}.`, hint);
  };

  // Both would be read as part of a key, and the error would be about something else.
  const oddSpace = lines.findIndex((line) => /^ *(?:[\w.-]+:)?[\u00a0\u2000-\u200b\u3000]/.test(line));
  if (oddSpace >= 0)
    throw refuse(
      oddSpace,
      'The line has a no-break or other special space',
      'Type plain spaces in its place.',
    );
  const comment = lines.findIndex((line) => /^\s*\/[/*]|[",{[]\s+\/\/\s/.test(line) && !/^\s*#/.test(line));
  if (comment >= 0)
    throw refuse(comment, 'Neither YAML nor JSON has comments with // or /*', 'Use #, or remove it.');

  const [error] = [...document.errors, ...document.warnings];
  if (error) {
    const index = lineCounter.linePos(error.pos[0]).line - 1;
    throw refuse(index, ...syntaxProblem(error, lines[index] ?? ''));
  }
  if (document.contents === null)
    throw usageError(`${quoted(path)} is empty.`, 'List the stores under stores.');
  const placeOf = (offset: number) => `${path}, line ${lineCounter.linePos(offset).line}`;
  return new FileValue({ document, env, placeOf }, document.contents, '', offsetOf(document.contents));
}
