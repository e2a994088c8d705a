import { settleSuspended } from '../actions.js';
import { age, count, counted, deliveries } from '../format.js';
import { html, Page } from '../html.js';
import { useContext } from '../lib/hooks.js';
import { REFRESH_EVERY, useRead } from '../polling.js';
import { to } from '../router.js';
import { Act, Answer, ErrorText, HolderLink, MessageLink, Quiet, Section, Table } from '../widgets.js';

/** For one delivery, or without an `id` for all of the subscription's. */
export function Settle({ subscription, id }) {
  const which = id ? '' : ' all';
  return html`<span class="buttons">
    <${Act} small action=${settleSuspended('resume', subscription, id)}>Resume${which}<//>
    <${Act} small action=${settleSuspended('discard', subscription, id)}>Discard${which}<//>
  </span>`;
}

export function SuspendedSummary({ subscriptions, more }) {
  const { report } = useContext(Page).status;
  const example = ({ oldest }) =>
    html`<${ErrorText} text=${oldest.error} />
      <div><${MessageLink} id=${oldest.id} /></div>`;
  const columns = [
    { title: 'Subscription', kind: 'name', cell: ({ name }) => html`<${HolderLink} name=${name} />` },
    { title: 'Suspended', kind: 'number', cell: (row) => count(row.deliveries) },
    { title: 'Longest for', kind: 'number', cell: ({ oldest }) => age(report, oldest.suspendedAt) },
    { title: 'Error of the oldest', kind: 'rest', cell: example },
    { title: '', kind: 'actions', cell: ({ name }) => html`<${Settle} subscription=${name} />` },
  ];
  const others = counted(more, 'more subscription has', 'more subscriptions have');
  return html`<${Table}
      columns=${columns}
      rows=${subscriptions}
      keyOf=${({ name }) => name}
      empty="No delivery is suspended."
    />
    ${
      more > 0 &&
      html`<${Quiet}><a href=${to('holders', { sort: 'suspended' })}>${others} suspended deliveries.</a><//>`
    }`;
}

export function SuspendedList({ subscription, total }) {
  const { report } = useContext(Page).status;
  const answer = useRead('suspended', { subscription }, REFRESH_EVERY);
  const columns = [
    { title: 'Message', kind: 'name', cell: ({ id }) => html`<${MessageLink} id=${id} />` },
    { title: 'For', kind: 'number', cell: ({ suspendedAt }) => age(report, suspendedAt) },
    { title: 'Attempts', kind: 'number', cell: ({ attempts }) => count(attempts) },
    { title: 'Last error', kind: 'rest', cell: ({ error }) => html`<${ErrorText} text=${error} />` },
    {
      title: '',
      kind: 'actions',
      cell: ({ id }) => html`<${Settle} subscription=${subscription} id=${id} />`,
    },
  ];
  const all = to('messages', { holder: subscription, state: 'suspended' });
  return html`<${Section}
    id="suspended"
    title="Suspended deliveries"
    aside=${html`<${Settle} subscription=${subscription} />`}
  >
    <${Answer} of=${answer}>
      ${({ oldest }) =>
        html`${
            oldest.length > 0 &&
            total > oldest.length &&
            html`<p>
              These are the oldest ${count(oldest.length)} of ${deliveries(total)}.
              <a class="after" href=${all}>List them all</a>
            </p>`
          }
          <${Table}
            columns=${columns}
            rows=${oldest}
            keyOf=${({ id }) => id}
            empty="No delivery is suspended."
          />`}
    <//>
  <//>`;
}

export function Suspended() {
  const answer = useRead('suspended', {}, REFRESH_EVERY);
  return html`<h1>Suspended deliveries</h1>
    <${Section} id="suspended" title="Deliveries that ran out of attempts, by subscription">
      <${Answer} of=${answer}>${(summary) => html`<${SuspendedSummary} ...${summary} />`}<//>
    <//>`;
}
