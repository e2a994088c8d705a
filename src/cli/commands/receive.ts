import { quoted } from '../../core/errors.js';
import { shellWord } from '../../core/shell.js';
import { counted, formatSize } from '../../core/units.js';
import type { Delivery } from '../../index.js';
import { command } from '../command.js';
import { JsonArray } from '../json-output.js';
import { prepareFolder, saveMessage } from '../message-files.js';
import { messageAsJson, printPart } from '../message-output.js';
import { flag, text, wholeNumber, word } from '../options.js';
import { note, printLines, write } from '../terminal.js';

async function printBody(delivery: Delivery, asLine: boolean): Promise<void> {
  const { isTTY } = process.stdout;
  if (isTTY)
    await printLines([`--- ${delivery.id}, ${formatSize(delivery.size)}, attempt ${delivery.attempt}`]);
  const endsLine = await printPart(delivery.part('body'));
  if (!endsLine && (asLine || isTTY)) await write('\n');
  if (delivery.parts.length > 1)
    note(`${delivery.id} has more parts than its body. --out and --json give them all.`);
}

export const receive = command({
  usage: 'receive <name>',
  describe: "Print a subscription's next messages",
  examples: [
    'spoolgc receive billing --max 100 --ack',
    'spoolgc receive archive --max 100 --out inbox --ack',
  ],
  options: (parser) =>
    parser.positional('name', word("The subscription's name")).options({
      max: text('The most messages to receive (default: 1). With more than one, each body ends in a newline'),
      ack: flag('Acknowledge them once the output is written'),
      lease: text('How long until they are delivered again, unless acknowledged, such as 2m'),
      out: text('Save the messages as files in this folder, and print the paths'),
    }),
  async run({ name, ack, lease, out, ...args }, invocation) {
    const max = wholeNumber(args.max, '--max') ?? 1;
    const store = await invocation.store();
    if (out !== undefined) await prepareFolder(out);
    const deliveries = await store.receive(name, { max, lease });

    const json = new JsonArray();
    for (const delivery of deliveries) {
      if (out !== undefined) {
        const files = await saveMessage(delivery, out);
        await (invocation.wantsJson ? json.add([Object.assign({}, delivery, { files })]) : printLines(files));
      } else if (invocation.wantsJson) {
        await json.add([await messageAsJson(delivery)]);
      } else {
        await printBody(delivery, max > 1);
      }
    }
    if (invocation.wantsJson) await json.end();
    if (ack) await store.ack(deliveries);

    if (invocation.wantsJson) return;
    const count = counted(deliveries.length, 'message');
    if (deliveries.length === 0 && (await store.broker.status()).paused.includes(name))
      note(`Subscription ${quoted(name)} is paused. ${invocation.next(`broker resume ${shellWord(name)}`)}`);
    else if (deliveries.length === 0) note(`No message is ready for ${quoted(name)}.`);
    else
      note(
        ack
          ? `Received and acknowledged ${count}.`
          : `Received ${count} without --ack, so ${deliveries.length === 1 ? 'it' : 'they'} will be delivered again.`,
      );
  },
});
