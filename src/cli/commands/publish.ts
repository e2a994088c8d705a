import { basename } from 'node:path';
import { pastLimit } from '../../core/arguments.js';
import { chunked, sumOf, takeWithin } from '../../core/collections.js';
import { quoted, SpoolgcError } from '../../core/errors.js';
import { MiB } from '../../core/limits.js';
import { counted } from '../../core/units.js';
import type { NewMessage, PublishResult, Store } from '../../index.js';
import { parsePriority } from '../../publish/draft.js';
import { RELIABILITY_LEVELS } from '../../store/reliability.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import { inspectInput, readInput, readLines, STDIN } from '../input.js';
import { JsonArray } from '../json-output.js';
import { flag, oneOf, repeatable, text, word } from '../options.js';
import { deliveryDate, partsOf, propertiesOf } from '../publish-options.js';
import { note, printLines } from '../terminal.js';

const MESSAGES_PER_BATCH = 2_000;
const BYTES_PER_BATCH = 16 * MiB;

interface Input {
  file: string;
  size: number | undefined;
}

function* wholeFiles(inputs: Input[], common: NewMessage): Generator<NewMessage[]> {
  for (let done = 0; done < inputs.length;) {
    const batch = takeWithin(
      inputs.slice(done, done + MESSAGES_PER_BATCH),
      BYTES_PER_BATCH,
      ({ size }) => size ?? BYTES_PER_BATCH,
    );
    done += batch.length;
    yield batch.map(({ file }) => ({
      ...common,
      body: readInput(file),
      properties: { filename: file === STDIN ? undefined : basename(file), ...common.properties },
    }));
  }
}

async function* eachLine(inputs: Input[], common: NewMessage): AsyncGenerator<NewMessage[]> {
  // Files are read through once first, so that a bad one stops the command before anything is published.
  for (const { file } of inputs.filter(({ size }) => size !== undefined)) {
    for (const lines = readLines(file); !(await lines.next()).done;);
  }
  for (const { file } of inputs) {
    for await (const lines of readLines(file))
      yield* chunked(
        lines.map((body) => ({ ...common, body })),
        MESSAGES_PER_BATCH,
      );
  }
}

async function refuseBestEffort(store: Store, topic: string, chosen: string | undefined): Promise<void> {
  const level = chosen ?? (await store.topics()).find(({ name }) => name === topic)?.reliability;
  if (level !== 'best-effort') return;
  throw new SpoolgcError(
    'RELIABILITY_REFUSED',
    'A best-effort message reaches only workers in the publishing process, and this command has none.',
    'Pass --reliability express or a higher level.',
  );
}

/** The store would refuse such a file too, but only after the batches before it were published. */
async function refuseTooLarge(store: Store, inputs: Input[], parts: Input[]): Promise<void> {
  const { maxMessageSize } = await store.settings();
  const hint = 'Raise it with `spoolgc settings`.';
  for (const { file, size = 0 } of inputs) {
    if (size > maxMessageSize)
      throw pastLimit(`${quoted(file)} is too large`, size, maxMessageSize, 'bytes', hint);
    const whole = size + sumOf(parts, (part) => part.size ?? 0);
    if (whole > maxMessageSize)
      throw pastLimit('The message is too large with its parts', whole, maxMessageSize, 'bytes', hint);
  }
}

/** Reading one of these would drop the process's locks on the store. */
function refuseOwnFiles(store: Store, files: string[]): void {
  const own = files.find((file) => file !== STDIN && store.context.db.maintenance.isOwnFile(file));
  if (own !== undefined) throw usageError(`${quoted(own)} is a file of the store itself.`);
}

function idLine({ id, stored, duplicate }: PublishResult): string {
  return stored
    ? id
    : `${id} ${duplicate ? 'was published before' : 'was not stored: no subscription wants it'}`;
}

export const publish = command({
  usage: 'publish <topic> [files..]',
  describe: 'Publish each file, or the standard input, and print the ids',
  examples: [
    'spoolgc publish orders invoices/*.pdf --property region=eu',
    'spoolgc publish orders order.json --part scan.pdf=scans/1042.pdf --property orderId:=1042',
    'spoolgc publish events --lines < events.jsonl',
  ],
  options: (parser) =>
    parser
      .positional('topic', word('The topic'))
      .positional('files', {
        type: 'string',
        array: true,
        defaultDescription: '-',
        describe: 'Files, or - for the standard input',
      })
      .options({
        lines: flag('A message for each line that is not blank'),
        property: repeatable('A property, as NAME=TEXT, or as NAME:=JSON for a number or other JSON'),
        properties: text('Properties of any type, as a JSON object'),
        'content-type': text("The body's content type"),
        part: repeatable('A part beside the body, as NAME=FILE'),
        'part-type': repeatable("A part's content type, as NAME=TYPE"),
        'ordering-key': text(
          'Messages with the same key form an ordering queue: they are delivered one at a time, in order',
        ),
        delay: text('Deliver only after this long, such as 10m'),
        'deliver-at': text('Deliver only from this time on, such as "tomorrow 09:00" or 2027-01-04T09:00Z'),
        priority: text('From 0 (the default) to 9. A higher one passes the backlog'),
        ttl: text('Let it expire if it is still undelivered after this long, such as 24h'),
        'idempotency-key': text('Repeating the publish with this key stores nothing new'),
        reliability: oneOf(
          RELIABILITY_LEVELS,
          "Overrides the topic's level (an id is always printed after the commit)",
        ),
      }),
  async run(args, invocation) {
    const parts = partsOf(args.part, args['part-type']);
    const files = args.files?.length ? args.files : [STDIN];
    const allFiles = [...files, ...parts.map(({ file }) => file)];
    if (parts.length > 0 && (args.lines || files.length > 1))
      throw usageError('--part belongs to one message, so it takes one file, for the body, and no --lines.');
    if (allFiles.filter((file) => file === STDIN).length > 1)
      throw usageError('The standard input is named twice.');
    if (args['idempotency-key'] !== undefined && (args.lines || files.length > 1)) {
      throw usageError('--idempotency-key names one message, so it takes one file and no --lines.');
    }
    const common = {
      properties: propertiesOf(args.properties, args.property),
      parts: parts.map(({ name, contentType, file }) => ({ name, contentType, data: readInput(file) })),
      contentType: args['content-type'],
      orderingKey: args['ordering-key'],
      delay: args.delay,
      deliverAt: args['deliver-at'] === undefined ? undefined : deliveryDate(args['deliver-at'], Date.now()),
      ttl: args.ttl,
      priority: args.priority === undefined ? undefined : parsePriority(args.priority),
      idempotencyKey: args['idempotency-key'],
      // This process has no worker and is about to end, so every other level comes to the same.
      reliability: 'assured' as const,
    };
    const inputs: Input[] = [];
    for (const file of allFiles) inputs.push({ file, size: await inspectInput(file) });
    const partInputs = inputs.splice(files.length);
    const store = await invocation.store();
    refuseOwnFiles(store, allFiles);
    await refuseBestEffort(store, args.topic, args.reliability);
    if (!args.lines) await refuseTooLarge(store, inputs, partInputs);
    if (allFiles.includes(STDIN) && process.stdin.isTTY) note('Type the message, and end it with Ctrl-D.');

    const json = new JsonArray();
    let published = 0;
    try {
      for await (const batch of args.lines ? eachLine(inputs, common) : wholeFiles(inputs, common)) {
        const results = await store.publishMany(args.topic, batch);
        published += results.filter(({ stored }) => stored).length;
        await (invocation.wantsJson ? json.add(results) : printLines(results.map(idLine)));
      }
    } catch (error) {
      if (published > 0) note(`Published ${counted(published, 'message')} before this failure.`);
      if (published > 0 && invocation.wantsJson) await json.end();
      throw error;
    }
    if (invocation.wantsJson) await json.end();
    else note(`Published ${counted(published, 'message')} to ${quoted(args.topic)}.`);
  },
});
