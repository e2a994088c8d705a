import { age, capital, count, counted, size } from '../format.js';
import { html, Page } from '../html.js';
import { useContext } from '../lib/hooks.js';
import { REFRESH_EVERY, useRead } from '../polling.js';
import { amend, to } from '../router.js';
import { Answer, Badge, Field, Form, HolderLink, Name, Quiet, Section, Table } from '../widgets.js';

export const STATES = ['ready', 'leased', 'delayed', 'blocked', 'suspended'];

const SORTS = {
  bytes: 'Size',
  exclusiveBytes: 'Unshared',
  messages: 'Messages',
  oldest: 'Oldest',
  name: 'Name',
  ...Object.fromEntries(STATES.map((state) => [state, capital(state)])),
};

export function Badges({ holder: { kind, paused, stoppedSince, suspended } }) {
  return html`${kind !== 'subscription' && html`<${Badge}>${kind}<//>`}
  ${paused && html`<${Badge} tone="bad">paused<//>`} ${stoppedSince && html`<${Badge} tone="bad">stopped<//>`}
  ${suspended > 0 && html`<${Badge} tone="bad">${count(suspended)} suspended<//>`}`;
}

/** A figure of a holder, with a tilde if it comes from a sample. */
export function sampled(report, holder, figure, format) {
  const isSure =
    report.exact || figure === 'suspended' || holder.messages === 0 || holder[figure] === undefined;
  return (isSure ? '' : '~') + format(holder[figure]);
}

function Bar({ holder: { bytes, exclusiveBytes = 0 }, most }) {
  const part = (share) => html`<span style=${{ width: `${(100 * share) / Math.max(1, most)}%` }}></span>`;
  return html`<div class="share">${part(exclusiveBytes)}${part(bytes - exclusiveBytes)}</div>`;
}

/** `sortable` gives a column what it needs to be sorted by. */
export function HolderTable({ holders, empty, sortable }) {
  const { report } = useContext(Page).status;
  const most = Math.max(...holders.map(({ bytes }) => bytes));
  const column = (sort, kind, cell, title = SORTS[sort]) => ({
    title,
    kind,
    cell,
    ...sortable?.(sort, title),
  });
  const named = (holder) =>
    html`<${holder.kind === 'upload' ? Name : HolderLink} name=${holder.name} /><${Badges}
        holder=${holder}
      />`;
  const columns = [
    column('name', 'name', named, 'Holder'),
    { title: '', kind: 'minor', cell: (holder) => html`<${Bar} holder=${holder} most=${most} />` },
    column('bytes', 'number', (holder) => size(holder.bytes)),
    column('exclusiveBytes', 'number', (holder) => sampled(report, holder, 'exclusiveBytes', size)),
    column('messages', 'number', (holder) => count(holder.messages)),
    column('oldest', 'number', (holder) => holder.oldestAt && age(report, holder.oldestAt)),
    ...STATES.map((state) =>
      column(state, 'number minor', (holder) => sampled(report, holder, state, count)),
    ),
  ];
  const sample = report.scannedAt
    ? `Figures with ~ were sampled ${age(report, report.scannedAt)} ago, and are scaled down where there is less now.`
    : 'There is no sample yet.';
  return html`<${Table}
      columns=${columns}
      rows=${holders}
      keyOf=${({ kind, name }) => `${kind} ${name}`}
      empty=${empty}
    />
    ${
      holders.length > 0 &&
      html`<${Quiet}>Unshared bytes are those that no other holder needs. ${!report.exact && sample}<//>`
    }`;
}

export function Holders({ params }) {
  const { search, sort = 'bytes', order, page } = params;
  const answer = useRead('holders', { search, sort, order, page }, REFRESH_EVERY);
  function sortable(by, title) {
    const isAscending = (by === 'name') === (order !== 'reversed');
    const href = to('holders', {
      search,
      sort: by,
      order: by === sort && order !== 'reversed' && 'reversed',
    });
    return {
      sorted: by === sort ? (isAscending ? 'ascending' : 'descending') : undefined,
      header: html`<a href=${href}>${title}</a>`,
    };
  }
  const change = ({ target: { name, value } }) => amend('holders', { search, sort, order, [name]: value });
  const pageLink = (number, label) =>
    html`<a href=${to('holders', { ...params, page: number })}>${label}</a>`;
  return html`<h1>Holders</h1>
    <${Section} id="holders" title="Subscriptions, holds, retentions and archives">
      <${Form} onSubmit=${() => {}} onInput=${change}>
        <${Field} name="search" label="Words of a name, kind or topic" type="search" value=${search} wide />
        <${Field} name="sort" label="Sort by" choices=${SORTS} value=${sort} />
      <//>
      <${Answer} of=${answer}>
        ${({ holders, found, total, page: shown, pages }) =>
          html`<p id="found" role="status">
              ${found < total && `${count(found)} of `}${counted(total, 'holder')}
            </p>
            <${HolderTable} holders=${holders} sortable=${sortable} empty="There is no such holder." />
            ${
              pages > 1 &&
              html`<p class="pager">
                ${shown > 1 && pageLink(shown - 1, 'Previous page')}
                <span>Page ${count(shown)} of ${count(pages)}</span>
                ${shown < pages && pageLink(shown + 1, 'Next page')}
              </p>`
            }`}
      <//>
    <//>`;
}
