import { drop, pauseOrResume, replay } from '../actions.js';
import { age, amount, capital, count, counted, exactDuration, listed, size } from '../format.js';
import { html, Page } from '../html.js';
import { useContext } from '../lib/hooks.js';
import { REFRESH_EVERY, useRead } from '../polling.js';
import { to } from '../router.js';
import { Act, Answer, Facts, Figure, Name, Section } from '../widgets.js';
import { Archive } from './archives.js';
import { Badges, sampled, STATES } from './holders.js';
import { MessageList } from './messages.js';
import { SuspendedList } from './suspended.js';

function adviceFor(report, { paused, stoppedSince, suspended }) {
  if (paused) return 'It is paused, and delivers nothing until it is resumed.';
  if (stoppedSince)
    return `It has acknowledged nothing for ${age(report, stoppedSince)}. See that its consumer is running, unless that runs only on a schedule, or drop what it no longer needs.`;
  return suspended > 0 && 'Read the errors below, and then resume or discard what is suspended.';
}

function limitsInWords({ messages, bytes, age: longest } = {}) {
  const limits = [
    longest && exactDuration(longest),
    messages && counted(messages, 'message'),
    bytes && size(bytes),
  ];
  return limits.filter(Boolean).join(' or ');
}

function settingsOf(report, { holder, subscription, retention }) {
  const { filter, lease, retry, highThreshold, limits, inSequence, starting } = subscription ?? {};
  return {
    Kind: holder.kind,
    Topic: listed(subscription?.topic ?? holder.topic),
    Filter: filter && html`<code>${JSON.stringify(filter)}</code>`,
    Lease: lease && exactDuration(lease),
    Retry:
      retry &&
      `${counted(retry.attempts, 'attempt')}, waiting from ${exactDuration(retry.delay)} to ${exactDuration(retry.maxDelay)}`,
    'High threshold': limitsInWords(highThreshold),
    ...(limits?.concurrency && { 'Most at once': String(limits.concurrency) }),
    ...(limits?.rate && { 'Rate limit': `${limits.rate.deliveries} in ${exactDuration(limits.rate.per)}` }),
    'Retains for': limitsInWords(retention),
    Delivers: inSequence && 'one message at a time',
    Starting: starting && 'it is being given the retained messages',
    'Last acknowledged':
      subscription &&
      (holder.lastAcknowledgedAt ? `${age(report, holder.lastAcknowledgedAt)} ago` : 'not on record'),
    Expired: holder.expired > 0 && counted(holder.expired, 'message'),
  };
}

function Details({ details, params }) {
  const { report } = useContext(Page).status;
  const { holder, sharing, subscription, archive } = details;
  const { name } = holder;
  const oldest = holder.oldestAt ? `, and the oldest is ${age(report, holder.oldestAt)} old` : '';
  const tile = (state) =>
    html`<${Figure}
      label=${capital(state)}
      value=${sampled(report, holder, state, count)}
      tone=${state === 'suspended' && holder.suspended > 0 ? 'bad' : ''}
      href=${to('messages', { holder: name, state })}
    />`;
  return html`<h1><${Name} name=${name} /><${Badges} holder=${holder} /></h1>
    <p id="holding" class="lead">
      It holds ${amount(holder)}${oldest}. ${sharing} ${adviceFor(report, holder)}
    </p>
    <p class="next">
      ${
        subscription &&
        html`<${Act} action=${pauseOrResume(holder)}>${holder.paused ? 'Resume' : 'Pause'}<//>
          <${Act} action=${replay({ name })}>Replay<//>`
      }
      ${!archive && html`<${Act} action=${drop(name)}>Drop<//>`}
    </p>
    ${subscription && html`<div class="tiles">${STATES.map(tile)}</div>`}
    ${
      archive
        ? html`<${Archive} archive=${archive} />`
        : html`<${Section} id="settings" title="Settings"
            ><${Facts} facts=${settingsOf(report, details)}
          /><//>`
    }
    ${holder.suspended > 0 && html`<${SuspendedList} subscription=${name} total=${holder.suspended} />`}
    <${Section}
      id="messages"
      title="Its messages, the oldest first"
      aside=${html`<a href=${to('messages', { holder: name })}>Search them</a>`}
    >
      <${MessageList} view="holder" params=${params} query=${{ holder: name, after: params.after }} />
    <//>`;
}

export function Holder({ params }) {
  const answer = useRead('holder', { name: params.name }, REFRESH_EVERY);
  return html`<${Answer} of=${answer}
    >${(details) => html`<${Details} details=${details} params=${params} />`}<//
  >`;
}
