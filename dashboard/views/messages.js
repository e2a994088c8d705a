import { words } from '../commands.js';
import { count, counted, moment, size } from '../format.js';
import { html } from '../html.js';
import { useRead } from '../polling.js';
import { go, to } from '../router.js';
import { Answer, Command, Field, Form, MessageLink, Name, Pager, Quiet, Section, Table } from '../widgets.js';
import { STATES } from './holders.js';

const CHOICES = {
  state: {
    '': 'any',
    ...Object.fromEntries([...STATES, 'held', 'collectable'].map((state) => [state, state])),
  },
  order: { '': 'oldest first', newest: 'newest first', largest: 'largest first' },
};

const COLUMNS = [
  { title: 'Message', kind: 'name', cell: ({ id }) => html`<${MessageLink} id=${id} />` },
  { title: 'Topic', cell: ({ topic }) => html`<${Name} name=${topic} />` },
  { title: 'Published', kind: 'number', cell: ({ publishedAt }) => moment(publishedAt) },
  { title: 'Size', kind: 'number', cell: (message) => size(message.size) },
  { title: 'Holders', kind: 'number', cell: ({ references }) => count(references) },
  {
    title: 'Properties',
    kind: 'rest',
    cell: ({ excerpt }) => excerpt !== '{}' && html`<code>${excerpt}</code>`,
  },
];

/** The messages that `query` finds. Its further pages are at `view` with `params`. */
export function MessageList({ view, params, query }) {
  const answer = useRead('messages', query);
  function show({ messages, next, stoppedBy, scanned, scannedTo, suggestedFilter }) {
    const filter = JSON.stringify(suggestedFilter);
    const empty = stoppedBy ? 'None was found so far.' : 'There is no such message.';
    return html`<${Table} columns=${COLUMNS} rows=${messages} keyOf=${({ id }) => id} empty=${empty} />
      ${
        stoppedBy &&
        html`<p>
          ${`The search is not over. It looked through ${counted(scanned, 'message')}, as far as ${moment(scannedTo)}.`}
        </p>`
      }
      ${
        filter &&
        html`<p>
          This filter does match: <a href=${to(view, { ...params, filter })}><code>${filter}</code></a>
        </p>`
      }
      <${Pager} view=${view} params=${params} next=${next} label=${stoppedBy && 'Search further'} />`;
  }
  return html`<${Answer} of=${answer}>${show}<//>`;
}

export function Messages({ params }) {
  const { holder, topic, state, filter, since, until, order, after } = params;
  const query = { holder, topic, state, filter, since, until, order, after };
  return html`<h1>Messages</h1>
    <${Section} id="messages" title="Search the stored messages">
      <${Form} onSubmit=${(values) => go('messages', values)}>
        <${Field}
          name="filter"
          label="Filter on properties"
          placeholder=${'{"orderId": 1042}'}
          value=${filter}
          wide
        />
        <${Field} name="holder" value=${holder} wide />
        <${Field} name="topic" value=${topic} />
        <${Field} name="since" placeholder="2h, yesterday" value=${since} />
        <${Field} name="until" value=${until} />
        <${Field} name="state" choices=${CHOICES.state} value=${state} />
        <${Field} name="order" choices=${CHOICES.order} value=${order} />
        <button class="primary">Search</button>
      <//>
      <${MessageList} view="messages" params=${params} query=${query} />
      <${Quiet}>The same in a terminal, where a search can go further at once:<//>
      <${Command} rest=${words(['list'], query)} />
    <//>`;
}
