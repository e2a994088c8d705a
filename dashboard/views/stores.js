import { count, counted, size } from '../format.js';
import { html } from '../html.js';
import { usePolled } from '../polling.js';
import { STORE_NAME } from '../router.js';
import { Badge, Name, Section, Table } from '../widgets.js';

const SWITCHER_REFRESH = 15_000;
const WORST_FIRST = ['down', 'alarm', 'slow', 'starting', 'ok'];
const TONES = { ok: 'good', starting: '' };

export function StoreSwitcher() {
  const stores = usePolled('../../api/stores', SWITCHER_REFRESH).data?.stores ?? [];
  // A holder or a message of this store means nothing in another.
  const view = /^#\/(holders|suspended|messages|trace|counts|archives)\b/.exec(location.hash)?.[0] ?? '';
  const link = ({ name, state }) =>
    html`<a href=${`../${name}/${view}`} aria-current=${name === STORE_NAME ? 'page' : undefined}>
      ${name}<${Badge} tone=${TONES[state] ?? 'bad'}>${state}<//>
    </a>`;
  return html`<details id="switcher">
    <summary aria-label=${`Store ${STORE_NAME}: choose another`}>${STORE_NAME}</summary>
    <nav aria-label="Stores"><a href="../../">All stores</a>${stores.map(link)}</nav>
  </details>`;
}

function news({ error, verdict = '', alarms = [] }) {
  const trouble = [error, ...alarms.slice(0, 2).map(({ message }) => message)];
  // The store's own page has the command, with its --store.
  return html`${trouble.filter(Boolean).map((text) => html`<div class="bad">${text}</div>`)}
    ${alarms.length > 2 && html`<div class="bad">And ${counted(alarms.length - 2, 'more alarm')}.</div>`}
    <div>${verdict.replace(/ Next: spoolgc .*$/s, '')}</div>`;
}

const COLUMNS = [
  {
    title: 'Store',
    kind: 'name',
    cell: ({ name, state, address }) =>
      html`<a href=${`stores/${name}/`}><${Name} name=${name} /></a
        ><${Badge} tone=${TONES[state] ?? 'bad'}>${state}<//>
        <div class="quiet">${address}</div>`,
  },
  { title: 'This daemon', kind: 'word', cell: ({ role }) => role },
  { title: 'Stored', kind: 'number', cell: ({ bytes }) => size(bytes?.stored) },
  { title: 'Messages', kind: 'number', cell: ({ messages }) => count(messages?.stored) },
  { title: 'Suspended', kind: 'number', cell: ({ suspended }) => count(suspended) },
  { title: 'Verdict', kind: 'rest', cell: news },
];

export function Stores({ stores }) {
  const rows = stores.toSorted((a, b) => WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state));
  const troubled = stores.filter(({ state }) => !(state in TONES)).length;
  const all = counted(stores.length, 'store');
  const verdict =
    troubled > 0
      ? `${count(troubled)} of ${all} ${troubled === 1 ? 'needs' : 'need'} attention.`
      : `${all}, and no alarm.`;
  return html`<h1 id="verdict">${verdict}</h1>
    <${Section} id="stores" title="Stores, the most pressing first">
      <${Table} columns=${COLUMNS} rows=${rows} keyOf=${({ name }) => name} />
    <//>`;
}
