import { surveySubscriptions } from '../../admin/subscriptions.js';
import { ageOf, amountInWords } from '../../admin/wording.js';
import { shellWord } from '../../core/shell.js';
import { counted, formatCount, formatSize, spellDuration } from '../../core/units.js';
import type { SubscriptionInfo } from '../../index.js';
import { unknownSubscription } from '../../store/holders.js';
import { command } from '../command.js';
import type { Invocation } from '../invocation.js';
import { ifSet, limitsInWords, rateInWords } from '../policies.js';
import { headedTable, table } from '../table.js';

type Survey = Awaited<ReturnType<typeof surveySubscriptions>>;

function stateOf({ paused, starting, stoppedSince }: SubscriptionInfo): string {
  if (paused) return 'paused';
  if (starting) return 'starting';
  return stoppedSince === undefined ? 'active' : 'stopped';
}

const topicsOf = ({ topic }: SubscriptionInfo) => [topic].flat().join(', ');
const filterOf = ({ filter }: SubscriptionInfo) => (filter ? JSON.stringify(filter) : 'off');
const NONE_RECORDED = 'none recorded';

function listed(survey: Survey, invocation: Invocation): string[] {
  const all = survey.subscriptions;
  if (all.length === 0) return ['There is no subscription.', invocation.next('subscribe NAME --topic TOPIC')];
  const stopped = all.filter(({ stoppedSince }) => stoppedSince !== undefined);
  const trouble =
    stopped.length > 0 ? `, of which ${counted(stopped.length, 'has', 'have')} stopped taking messages` : '';
  const activity = all.map((one) => [
    one.name,
    stateOf(one),
    formatCount(one.messages),
    formatSize(one.bytes),
    one.lastAcknowledgedAt === undefined ? NONE_RECORDED : `${ageOf(survey, one.lastAcknowledgedAt)} ago`,
  ]);
  const settings = all.map((one) => [
    one.name,
    topicsOf(one),
    filterOf(one),
    spellDuration(one.lease),
    formatCount(one.retry.attempts),
    `${spellDuration(one.retry.delay)} to ${spellDuration(one.retry.maxDelay)}`,
    limitsInWords(
      ifSet(one.highThreshold?.messages, (count) => counted(count, 'message')),
      ifSet(one.highThreshold?.bytes, formatSize),
    ),
  ]);
  return [
    `${counted(all.length, 'subscription')}${trouble}.`,
    ...headedTable([['name', 'state', 'messages', 'size', 'last acknowledged'], ...activity], 'llrrl'),
    '',
    ...headedTable(
      [['name', 'topic', 'filter', 'lease', 'attempts', 'retry delay', 'threshold'], ...settings],
      'lllrrll',
    ),
    invocation.next(`subscriptions ${stopped[0] ? shellWord(stopped[0].name) : 'NAME'}`),
  ];
}

function shown(one: SubscriptionInfo, survey: Survey, invocation: Invocation): string[] {
  const { name, paused, messages, retry, highThreshold, lastAcknowledgedAt, waitingSince, stoppedSince } =
    one;
  const time = (when: string) => `${when} (${ageOf(survey, when)} ago)`;
  const state = stoppedSince === undefined ? `is ${stateOf(one)}` : 'has stopped taking messages';
  const advice = `Start its consumer, unless that runs only on a schedule. If nobody needs it any more, \`spoolgc unsubscribe ${shellWord(name)}\` says what removing it would drop.`;
  return [
    `${name} ${state}, with a backlog of ${amountInWords(one)}.`,
    ...table([
      ['last acknowledged', lastAcknowledgedAt === undefined ? NONE_RECORDED : time(lastAcknowledgedAt)],
      ...(waitingSince === undefined ? [] : [['next delivery due since', time(waitingSince)]]),
      ...(one.inSequence ? [['delivers', 'one message at a time, for its activation']] : []),
      ...[one.topic].flat().map((topic) => ['--topic', topic]),
      ['--filter', filterOf(one)],
      ['--lease', spellDuration(one.lease)],
      ['--attempts', formatCount(retry.attempts)],
      ['--retry-delay', spellDuration(retry.delay)],
      ['--max-retry-delay', spellDuration(retry.maxDelay)],
      ['--max-messages', ifSet(highThreshold?.messages, formatCount) ?? 'off'],
      ['--max-size', ifSet(highThreshold?.bytes, formatSize) ?? 'off'],
      ['--concurrency', ifSet(one.limits?.concurrency, formatCount) ?? 'off'],
      ['--rate', rateInWords(one.limits?.rate)],
    ]),
    ...(stoppedSince === undefined ? [] : [advice]),
    ...(paused || messages > 0
      ? [invocation.next(`${paused ? 'resume' : 'list --holder'} ${shellWord(name)}`)]
      : []),
  ];
}

export const subscriptions = command({
  usage: 'subscriptions [name]',
  describe: "Show the subscriptions' settings, and when each last acknowledged",
  examples: ['spoolgc subscriptions', 'spoolgc subscriptions billing'],
  options: (parser) => parser.positional('name', { type: 'string', describe: 'Only this subscription' }),
  async run({ name }, invocation) {
    const survey = await surveySubscriptions((await invocation.store()).context);
    const all = survey.subscriptions;
    if (name === undefined) return invocation.print(all, () => listed(survey, invocation));
    const one = all.find((subscription) => subscription.name === name);
    if (!one) throw unknownSubscription(name);
    return invocation.print([one], () => shown(one, survey, invocation));
  },
});
