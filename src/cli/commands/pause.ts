import { hasCode, quoted, SpoolgcError } from '../../core/errors.js';
import { shellWord } from '../../core/shell.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import { flag, word } from '../options.js';

const LOOKS_LIKE_AN_ID = /^[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}$/i;

/** `resume` is also an action of `suspended`, so whoever seems to mean that one is sent there. */
const FOR_SUSPENDED = 'To retry suspended deliveries, run `spoolgc suspended resume` with an id or --all.';

/** `path` is what is typed before them. */
export function pauseCommands(path: string) {
  const pause = command({
    usage: 'pause <name>',
    describe: "Stop a subscription's deliveries; it goes on getting messages",
    examples: [`${path} pause billing`],
    options: (parser) => parser.positional('name', word("The subscription's name")),
    async run({ name }, invocation) {
      const isChange = await (await invocation.store()).pause(name);
      await invocation.print(isChange, () => [
        `${quoted(name)} ${isChange ? 'is now' : 'was already'} paused.`,
        invocation.next(`resume ${shellWord(name)}`),
      ]);
    },
  });

  const resume = command({
    usage: 'resume [name]',
    describe: 'Let a paused subscription deliver again',
    examples: [`${path} resume billing`],
    options: (parser) =>
      parser.positional('name', { type: 'string', describe: "The subscription's name" }).options({
        all: { ...flag(''), hidden: true },
        subscription: { type: 'string', hidden: true },
      }),
    async run({ name, all, subscription }, invocation) {
      if (name === undefined || all !== undefined || subscription !== undefined)
        throw usageError('resume takes only the name of a paused subscription.', FOR_SUSPENDED);
      const store = await invocation.store();
      const isChange = await store.resume(name).catch((error: unknown) => {
        if (!hasCode(error, 'UNKNOWN_SUBSCRIPTION') || !LOOKS_LIKE_AN_ID.test(name)) throw error;
        const cause = `resume takes the name of a paused subscription, and ${name} looks like a message's id.`;
        throw new SpoolgcError('UNKNOWN_SUBSCRIPTION', cause, FOR_SUSPENDED);
      });
      const hasSuspended = (await store.suspended({ subscription: name, limit: 1 })).length > 0;
      await invocation.print(isChange, () => [
        `${quoted(name)} ${isChange ? 'is now' : 'was already'} delivering.`,
        ...(hasSuspended
          ? [
              'It has suspended deliveries, which this does not resume.',
              invocation.next(`suspended resume --all --subscription ${shellWord(name)}`),
            ]
          : []),
      ]);
    },
  });
  return [pause, resume] as const;
}

export const [pause, resume] = pauseCommands('spoolgc');
