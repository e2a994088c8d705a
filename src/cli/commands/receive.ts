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

const RECEIPTS_SHOWN = 10;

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
      wait: text('If nothing is ready, wait this long for the first message, such as 30s'),
      out: text('Save the messages as files in this folder, and print the paths'),
    }),
  async run({ name, ack, lease, wait, out, ...args }, invocation) {
    const max = wholeNumber(args.max, '--max') ?? 1;
    const store = await invocation.store();
    if (out !== undefined) await prepareFolder(out);
    const deliveries = await store.receive(name, { max, lease, wait });

    const json = new JsonArray();
    for (const delivery of deliveries) {
      const receipt = ack ? undefined : delivery.receipt;
      if (out !== undefined) {
        const files = await saveMessage(delivery, out);
        await (invocation.wantsJson
          ? json.add([Object.assign({}, delivery, { files, receipt })])
          : printLines(files));
      } else if (invocation.wantsJson) {
        await json.add([{ ...(await messageAsJson(delivery)), receipt }]);
      } else {
        await printBody(delivery, max > 1);
      }
    }
    if (invocation.wantsJson) await json.end();
    if (ack) await store.ack(deliveries);

    if (invocation.wantsJson) return;
    const count = counted(deliveries.length, 'message');
    if (deliveries.length === 0 && (await store.broker.status()).paused.includes(name))
      note(`Subscription ${quoted(name)} is paused. ${invocation.next(`resume ${shellWord(name)}`)}`);
    else if (deliveries.length === 0) note(`No message is ready for ${quoted(name)}.`);
    else if (ack) note(`Received and acknowledged ${count}.`);
    else {
      const them = deliveries.length === 1 ? 'it' : 'they';
      note(`Received ${count} without --ack, so ${them} will be delivered again unless acknowledged.`);
      if (deliveries.length > RECEIPTS_SHOWN)
        note('With --json, each comes with its receipt for `spoolgc ack`.');
      else note(invocation.next(`ack ${deliveries.map(({ receipt }) => receipt).join(' ')}`));
    }
  },
});
