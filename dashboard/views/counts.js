import { purge } from '../actions.js';
import { count, counted, size } from '../format.js';
import { html, Page } from '../html.js';
import { useContext } from '../lib/hooks.js';
import { useRead } from '../polling.js';
import { go, to } from '../router.js';
import {
  Act,
  Answer,
  Badge,
  Field,
  Figure,
  Form,
  HolderLink,
  MessageLink,
  Pager,
  Quiet,
  Section,
  Table,
} from '../widgets.js';

const STAGES = {
  '': 'any',
  log: 'either log',
  'log-1': 'log 1',
  'log-2': 'log 2',
  totals: 'totals',
  'zero-sum': 'zero-sum',
};

export const atLeast = (report, name, text) => (report.lowerBounds.includes(name) ? `${text}+` : text);

export function Pipeline() {
  const { report } = useContext(Page).status;
  const { pipeline, purged } = report;
  const stage = (name, address, label, detail) =>
    html`<${Figure}
      label=${label}
      value=${atLeast(report, name, count(pipeline[name]))}
      detail=${detail}
      href=${to('counts', { stage: address })}
    />`;
  const log = (n) =>
    stage(
      `log${n}`,
      `log-${n}`,
      `Log ${n}${pipeline.activeLog === n ? ' (being written)' : ''}`,
      'reference changes',
    );
  return html`<${Section}
    title="From release to deletion"
    aside=${html`<${Act} small action=${purge}>Purge<//>`}
  >
    <ol id="pipeline">
      <li>${log(1)}${log(2)}</li>
      <li>${stage('totals', 'totals', 'Totals', 'messages with a reference total')}</li>
      <li>${stage('zeroSum', 'zero-sum', 'Zero-sum', 'messages for the next purge to check')}</li>
      <li><${Figure} label="Purged" value=${count(purged.messages)} detail=${size(purged.bytes)} /></li>
    </ol>
  <//>`;
}

const changes = ({ added, released }) => `+${count(added)} −${count(released)}`;

function holdersOf({ holders, references }) {
  const named = holders.slice(0, 3);
  const others = references > named.length && `and ${counted(references - named.length, 'other')}`;
  return html`${named.map((name) => html`<div><${HolderLink} name=${name} /></div>`)}${others}`;
}

const COLUMNS = [
  {
    title: 'Message',
    kind: 'name',
    cell: ({ id, stored, agrees }) =>
      html`<${MessageLink} id=${id} />${!stored && html`<${Badge}>purged<//>`}
        ${!agrees && html`<${Badge} tone="bad">does not add up<//>`}`,
  },
  { title: 'Total', kind: 'number', cell: ({ total }) => (total === undefined ? 'none' : count(total)) },
  { title: 'Log 1', kind: 'number', cell: ({ log1 }) => changes(log1) },
  { title: 'Log 2', kind: 'number', cell: ({ log2 }) => changes(log2) },
  { title: 'Uncounted', kind: 'number', cell: ({ uncounted }) => count(uncounted) },
  { title: 'In zero-sum', kind: 'number', cell: ({ nominated }) => (nominated ? 'yes' : 'no') },
  { title: 'References', kind: 'number', cell: ({ references }) => count(references) },
  { title: 'Holders', kind: 'rest', cell: holdersOf },
];

function Rows({ params }) {
  const answer = useRead('refcounts', { stage: params.stage, count: params.count, after: params.after });
  return html`<${Answer} of=${answer}>
    ${({ rows, next, stoppedBy }) =>
      html`<${Table}
          columns=${COLUMNS}
          rows=${rows}
          keyOf=${({ id }) => id}
          empty=${stoppedBy ? 'None was found so far.' : 'There is no such message.'}
        />
        <${Pager} view="counts" params=${params} next=${next} label=${stoppedBy && 'Search further'} />`}
  <//>`;
}

export function Counts({ params }) {
  const { referenceCounts = [], exact } = useContext(Page).status.report;
  const tile = ({ references, messages }) =>
    html`<${Figure}
      label=${counted(references, 'reference')}
      value=${(exact ? '' : '~') + count(messages)}
      href=${to('counts', { count: references })}
    />`;
  return html`<h1>Reference counts</h1>
    <${Pipeline} />
    <${Section} id="counts" title="The messages behind the counts">
      <div class="tiles inset">${referenceCounts.map(tile)}</div>
      <${Form} onSubmit=${(values) => go('counts', values)}>
        <${Field} name="stage" choices=${STAGES} value=${params.stage} />
        <${Field} name="count" label="References" type="number" min="0" value=${params.count} />
        <button class="primary">List</button>
      <//>
      ${
        params.stage || params.count
          ? html`<${Rows} params=${params} />`
          : html`<${Quiet}>Choose a stage or a number of references to list its messages.<//>`
      }
    <//>`;
}
