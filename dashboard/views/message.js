import { cancel, purge, replay } from '../actions.js';
import { download } from '../api.js';
import { words } from '../commands.js';
import { count, counted, moment, size } from '../format.js';
import { html, Page } from '../html.js';
import { useContext, useState } from '../lib/hooks.js';
import { REFRESH_EVERY, useRead } from '../polling.js';
import {
  Act,
  Answer,
  Command,
  ErrorText,
  Facts,
  Failure,
  HolderLink,
  MessageLink,
  Name,
  Quiet,
  Section,
  Table,
} from '../widgets.js';
import { Settle } from './suspended.js';
import { Story } from './trace.js';

/** A browser gathers a download in its own storage before it saves it. The CLI streams. */
const LARGEST_DOWNLOAD = 500e6;

function Holdings({ id, holders }) {
  const actions = ({ name, kind, state }) =>
    state === 'suspended'
      ? html`<${Settle} subscription=${name} id=${id} />`
      : kind === 'subscription' && html`<${Act} small action=${cancel(id, name)}>Cancel<//>`;
  const columns = [
    { title: 'Holder', kind: 'name', cell: ({ name }) => html`<${HolderLink} name=${name} />` },
    { title: 'State', kind: 'word', cell: ({ state }) => state },
    { title: 'Attempts', kind: 'number', cell: ({ attempts }) => count(attempts) },
    {
      title: 'To let go, it',
      kind: 'rest',
      cell: ({ until, lastError }) =>
        html`<div>${until}</div>
          ${lastError && html`<${ErrorText} text=${lastError} />`}`,
    },
    { title: '', kind: 'actions', cell: actions },
  ];
  return html`<${Table}
    columns=${columns}
    rows=${holders}
    keyOf=${({ kind, name }) => `${kind} ${name}`}
    empty="Nothing holds it."
  />`;
}

function Parts({ id, parts, shared = [] }) {
  const { token } = useContext(Page);
  const [error, setError] = useState();
  const save = (name) => download(token, id, name).then(() => setError(undefined), setError);
  function fetching({ name, size: bytes }) {
    if (token && bytes <= LARGEST_DOWNLOAD)
      return html`<button class="small" aria-label=${`Download ${name}`} onClick=${() => save(name)}>
        Download
      </button>`;
    return html`<${Command} rest=${words(['get', id], { part: name !== 'body' && name })} />`;
  }
  function sharers({ name }) {
    const { sharedWith = [], more } = shared.find((part) => part.name === name) ?? {};
    return html`${sharedWith.map((other) => html`<div><${MessageLink} id=${other} /></div>`)}
    ${more > 0 && `and ${counted(more, 'other')}`}`;
  }
  const columns = [
    { title: 'Part', kind: 'name', cell: ({ name }) => html`<${Name} name=${name} />` },
    { title: 'Type', cell: ({ contentType }) => contentType },
    { title: 'Size', kind: 'number', cell: (part) => size(part.size) },
    shared.length > 0 && { title: 'Shared with', cell: sharers },
    { title: '', kind: 'rest', cell: fetching },
  ];
  return html`<${Table} columns=${columns} rows=${parts} />
    <${Failure} error=${error} />
    ${!token && html`<${Quiet}>With an operator's token, a part can be downloaded here.<//>`}`;
}

function Details({ why, properties, orderingKey, parts, trace }) {
  const { id, stored, holders, steps, archived = [] } = why;
  const facts = {
    Topic: why.topic,
    Published: why.publishedAt && moment(why.publishedAt),
    Size: size(why.size),
    'Ordering key': orderingKey,
  };
  return html`<h1 id="why">${why.verdict}</h1>
    ${
      stored &&
      html`<p class="next">
        ${holders.some(({ kind }) => kind === 'subscription') && html`<${Act} action=${cancel(id)}>Cancel for all<//>`}
        <${Act} action=${replay({ id })}>Replay<//>
        ${holders.length === 0 && html`<${Act} action=${purge}>Purge<//>`}
      </p>`
    }
    ${archived.map(({ archive }) => html`<p><${Command} rest=${words(['archive', 'get', archive, id])} /></p>`)}
    ${
      steps.length > 0 &&
      html`<${Section} id="steps" title="Why it is still here">
        <${Holdings} id=${id} holders=${holders} />
        ${steps.slice(stored ? holders.length : 0).map((step) => html`<p>${step}</p>`)}
      <//>`
    }
    ${
      parts &&
      html`<${Section} id="properties" title="Properties">
          <${Facts} facts=${facts} />
          <pre>${JSON.stringify(properties, null, 2)}</pre>
        <//>
        <${Section} id="parts" title="Parts"
          ><${Parts} id=${id} parts=${parts} shared=${why.sharedParts}
        /><//>`
    }
    <${Section} id="story" title="What happened to it">
      ${trace.messages[0] ? html`<${Story} story=${trace.messages[0]} />` : html`<${Quiet}>${trace.reason}<//>`}
    <//>`;
}

export function Message({ params }) {
  const answer = useRead('message', { id: params.id }, REFRESH_EVERY);
  return html`<${Answer} of=${answer}>${(message) => html`<${Details} ...${message} />`}<//>`;
}
