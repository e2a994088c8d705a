import { listed, moment, size } from '../format.js';
import { html } from '../html.js';
import { useRead } from '../polling.js';
import { go } from '../router.js';
import {
  Answer,
  ErrorText,
  Facts,
  Field,
  Form,
  MessageLink,
  Name,
  Pager,
  Quiet,
  Section,
  Table,
} from '../widgets.js';

const EVENT_COLUMNS = [
  { title: 'When', kind: 'word', cell: ({ at }) => moment(at) },
  { title: 'Event', kind: 'word', cell: ({ kind }) => kind },
  { title: 'Holder', kind: 'name', cell: ({ holder }) => holder && html`<${Name} name=${holder} />` },
  { title: 'Error', kind: 'rest', cell: ({ error }) => error && html`<${ErrorText} text=${error} />` },
];

export function Story({ story }) {
  const { topic, properties, stored, archived, outcomes, missedBy, events } = story;
  const facts = {
    Topic: topic,
    Size: size(story.size),
    Tracked: html`<code>${JSON.stringify(properties)}</code>`,
    Stored: stored ? 'yes' : 'no',
    'Archived in': listed(
      archived?.map(({ archive, certain }) => (certain ? archive : `perhaps ${archive}`)),
    ),
    Outcomes:
      outcomes.length > 0 &&
      outcomes.map(({ holder, outcome }) => html`<div><${Name} name=${holder} />: ${outcome}</div>`),
    'Never routed to': listed(missedBy),
  };
  return html`<${Facts} facts=${facts} /><${Table} columns=${EVENT_COLUMNS} rows=${events} />`;
}

function Stories({ params }) {
  const answer = useRead('trace', { filter: params.filter, after: params.after });
  const section = (story) =>
    html`<${Section} key=${story.id} title=${html`<${MessageLink} id=${story.id} />`}
      ><${Story} story=${story}
    /><//>`;
  return html`<${Answer} of=${answer}>
    ${({ messages, reason, next }) =>
      html`${messages.map(section)} ${reason && html`<p>${reason}</p>`}
        <${Pager} view="trace" params=${params} next=${next} />`}
  <//>`;
}

export function Trace({ params }) {
  return html`<h1>Trace</h1>
    <${Section} title="What happened to a message, also after it was purged">
      <${Form} onSubmit=${(values) => go('trace', values)}>
        <${Field}
          name="filter"
          label="The value of a tracked property"
          placeholder=${'{"orderId": 1042}'}
          value=${params.filter}
          required
          wide
        />
        <button class="primary">Trace</button>
      <//>
      <${Quiet}>Only topics with tracking keep this record. To trace a message by its id, use Find above.<//>
    <//>
    ${params.filter && html`<${Stories} params=${params} />`}`;
}
