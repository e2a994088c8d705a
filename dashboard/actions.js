import { words } from './commands.js';
import { amount, count, counted, deliveries, moment, size } from './format.js';

// An action has a `title`, a `verb` for its button, and perhaps `fields` whose values are `given` to the rest:
//   command(given)          the same in the CLI, as the words after `spoolgc`
//   rehearsal(given)        the command that only prints the figures, if there is one
//   figures(api, given)     changes nothing, and gives `lines` to show, `isEmpty`, and whatever `run` needs
//   run(api, given, seen)   acts, and gives lines to show

const segment = encodeURIComponent;

export function pauseOrResume({ name, paused }) {
  const [verb, word] = paused ? ['Resume', 'resume'] : ['Pause', 'pause'];
  return {
    title: `${verb} ${name}`,
    verb,
    command: () => words([word, name]),
    async figures(api) {
      const backlog = amount(await api.get(`subscriptions/${segment(name)}`));
      const effect = paused
        ? 'It will deliver them again. Suspended deliveries stay suspended.'
        : 'It will deliver nothing until it is resumed, and go on getting messages.';
      return { lines: [`It has ${backlog}.`, effect] };
    },
    async run(api) {
      const { changed } = await api.post(`subscriptions/${segment(name)}/${word}`, {});
      return [`It ${changed ? 'is now' : 'was already'} ${paused ? 'delivering' : 'paused'}.`];
    },
  };
}

/** `word` is `resume` or `discard`. Without an `id`, it is for all that the subscription has suspended. */
export function settleSuspended(word, subscription, id) {
  const isDiscard = word === 'discard';
  const verb = isDiscard ? 'Discard' : 'Resume';
  const which = id ? { subscription, id } : { subscription, all: true };
  return {
    title: `${verb} ${id ? 'a suspended delivery' : 'the suspended deliveries'} of ${subscription}`,
    verb,
    destroys: isDiscard,
    command: () => words(['suspended', word, id], { all: !id, subscription }),
    async figures(api) {
      const { messages, bytes, more } = await api.post(`suspended/${word}`, which);
      if (messages === 0) return { isEmpty: true, lines: ['No such delivery is suspended any more.'] };
      const lines = [
        `Would ${word} ${more ? 'more than ' : ''}${deliveries(messages)} (${size(bytes)}).`,
        isDiscard
          ? 'The subscription lets go of what is discarded, without handling it.'
          : 'What is resumed is due at once, with all its attempts again.',
        !id && 'This includes any that are suspended before you confirm.',
      ];
      return { lines };
    },
    async run(api) {
      const { resumed, discarded } = await api.post(`suspended/${word}`, { ...which, force: true });
      return [isDiscard ? `Discarded ${deliveries(discarded)}.` : `Resumed ${deliveries(resumed)}.`];
    },
  };
}

const CANCELLED = {
  cancelled: 'will not get it',
  handling: 'has it already: a handler is at work on it, and that attempt is its last',
  finished: 'had it already',
  'cancelled-earlier': 'had it cancelled earlier',
};

/** Without a `subscription`, it is for all of them. */
export function cancel(id, subscription) {
  const path = `messages/${id}/cancel`;
  return {
    title: `Cancel message ${id}${subscription ? ` for ${subscription}` : ''}`,
    verb: 'Cancel the message',
    destroys: true,
    command: () => words(['cancel', id], { subscription }),
    async figures(api) {
      const { subscriptions } = await api.post(path, { subscription });
      if (subscriptions.length === 0) return { isEmpty: true, lines: ['No subscription is waiting for it.'] };
      const states = subscriptions.map(({ name, state }) => `${name}: ${state}`);
      return {
        lines: [`Would withdraw it from ${counted(subscriptions.length, 'subscription')}.`, ...states],
      };
    },
    async run(api) {
      const { cancelled, subscriptions } = await api.post(path, { subscription, force: true });
      const outcomes = subscriptions.map(({ name, outcome }) => `${name} ${CANCELLED[outcome]}.`);
      return [`Cancelled it for ${counted(cancelled, 'subscription')}.`, ...outcomes];
    },
  };
}

/** A browser would round a long number in silence, and so select other messages than were meant. */
function parseFilter(text) {
  function exact(_, value) {
    if (Number.isInteger(value) && !Number.isSafeInteger(value))
      throw new Error('A number in it is too large.');
    return value;
  }
  try {
    return text && JSON.parse(text, exact);
  } catch (error) {
    throw new Error(`The filter cannot be read as JSON. ${error.message}`, { cause: error });
  }
}

const REPLAY_FIELDS = [
  { name: 'since', label: 'Published since', placeholder: '2h, yesterday' },
  { name: 'until', label: 'Published before', placeholder: 'now' },
  { name: 'filter', placeholder: '{"orderId": 1042}', wide: true },
];

/** Either a range of messages to the subscription `name`, or the message `id` to one that is yet to be named. */
export function replay({ name, id }) {
  const post = (api, { subscription = name, filter, ...range }, more) =>
    api.post(`subscriptions/${segment(subscription)}/replay`, {
      id,
      ...range,
      filter: parseFilter(filter),
      ...more,
    });
  const rehearsal = ({ subscription = name ?? 'NAME', ...range }) =>
    words(['replay', subscription], { id, ...range });
  return {
    title: id ? `Replay message ${id}` : `Replay messages to ${name}`,
    verb: 'Replay',
    fields: id ? [{ name: 'subscription', required: true, wide: true }] : REPLAY_FIELDS,
    rehearsal,
    command: (given) => `${rehearsal(given)} --force`,
    async figures(api, given) {
      const result = await post(api, given);
      const { messages, since, until, delayed, skipped, outsideFilter } = result;
      const lines = [
        messages > 0
          ? `Would replay ${amount(result)}.`
          : 'There is nothing to replay. Acknowledged messages are purged, unless their topic has retention.',
        since && `Published since ${moment(since)}.`,
        until && `Published before ${moment(until)}.`,
        delayed > 0 && `Not due yet, and delivered only when they are: ${count(delayed)}.`,
        skipped.pending > 0 && `Skipped, since they are still in its backlog: ${count(skipped.pending)}.`,
        skipped.cancelled > 0 && `Skipped, since they were cancelled: ${count(skipped.cancelled)}.`,
        outsideFilter && "The subscription's filter excludes this message, and a replay overrides it.",
      ];
      return { lines, isEmpty: messages === 0, range: id ? {} : { since, until } };
    },
    // With the times as they were read, so that it does what the figures said.
    run: async (api, given, { range }) => [
      `Replayed ${amount(await post(api, given, { ...range, force: true }))}.`,
    ],
  };
}

export function drop(name) {
  const post = (api, { olderThan }, force) =>
    api.post(`holders/${segment(name)}/drop`, { ...(olderThan ? { olderThan } : { all: true }), force });
  const rehearsal = ({ olderThan }) => words(['drop', name], { 'older-than': olderThan, all: !olderThan });
  return {
    title: `Drop messages of ${name}`,
    verb: 'Drop',
    destroys: true,
    fields: [
      { name: 'olderThan', label: 'Older than (leave empty for all)', placeholder: '72h', wide: true },
    ],
    rehearsal,
    command: (given) => `${rehearsal(given)} --force`,
    async figures(api, given) {
      const result = await post(api, given);
      if (result.messages === 0) return { isEmpty: true, lines: ['It has no such message.'] };
      const lines = [
        `Would drop ${amount(result)}. Of those, ${amount(result.freed)} would become free.`,
        `This cannot be undone, and includes any that ${given.olderThan ? 'reach that age' : 'arrive'} before you confirm.`,
      ];
      return { lines };
    },
    async run(api, given) {
      const result = await post(api, given, true);
      return [`Dropped ${amount(result)}. Of those, ${amount(result.freed)} became free.`];
    },
  };
}

export const purge = {
  title: 'Purge the messages that nothing holds',
  verb: 'Purge',
  rehearsal: () => 'purge --dry-run',
  command: () => 'purge',
  async figures(api) {
    const result = await api.post('purge', {});
    const lines = [
      `Would delete ${result.stoppedBy ? 'at least ' : ''}${amount(result)}.`,
      result.binlogBytes > 0 && `That would write about ${size(result.binlogBytes)} to the binary log.`,
    ];
    return { lines, isEmpty: result.messages === 0 && !result.stoppedBy };
  },
  async run(api) {
    const result = await api.post('purge', { force: true });
    return [`Deleted ${amount(result)}.`, result.stoppedBy && `It stopped short. ${result.reason}`];
  },
};
