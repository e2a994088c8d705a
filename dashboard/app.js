import { ActionDialog } from './action-dialog.js';
import { duration } from './format.js';
import { html, Page } from './html.js';
import { useEffect, useRef, useState } from './lib/hooks.js';
import { render } from './lib/preact.js';
import { TokenButton, useToken } from './operator.js';
import { isSelecting, REFRESH_EVERY, usePolled } from './polling.js';
import { go, STORE_NAME, to, useRoute } from './router.js';
import { Archives } from './views/archives.js';
import { Counts } from './views/counts.js';
import { Holder } from './views/holder.js';
import { Holders } from './views/holders.js';
import { Message } from './views/message.js';
import { Messages } from './views/messages.js';
import { Overview } from './views/overview.js';
import { Stores, StoreSwitcher } from './views/stores.js';
import { Suspended } from './views/suspended.js';
import { Trace } from './views/trace.js';
import { Form } from './widgets.js';

/** Figures older than this are marked even if no request has failed yet, as after the machine slept. */
const STALE_AFTER = 10_000;

/** By address. Those with a `parent` have no tab of their own, and a lookup works also while the report fails. */
const VIEWS = new Map([
  ['', { title: 'Overview', View: Overview }],
  ['holders', { title: 'Holders', View: Holders }],
  ['holder', { title: 'Holder', View: Holder, parent: 'holders' }],
  ['suspended', { title: 'Suspended', View: Suspended }],
  ['messages', { title: 'Messages', View: Messages, isLookup: true }],
  ['message', { title: 'Message', View: Message, parent: 'messages', isLookup: true }],
  ['trace', { title: 'Trace', View: Trace, isLookup: true }],
  ['counts', { title: 'Counts', View: Counts }],
  ['archives', { title: 'Archives', View: Archives }],
]);

const NOT_FOUND = {
  title: 'No such view',
  View: () =>
    html`<h1>There is no such view.</h1>
      <p><a href=${to('')}>Go to the overview</a></p>`,
};

/** The frame of every page: its header, and the mark on figures that are old. */
function Frame({ polled: { at, heardAt, error }, title, hasAlarm, header, isLookup, children }) {
  const [, tick] = useState();
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), 1_000);
    return () => clearInterval(timer);
  }, []);
  const isStale = error !== undefined || Date.now() - heardAt > STALE_AFTER;
  const age = at && duration(Date.now() - at);
  const warning = isStale ? 'No data' : hasAlarm && 'Alarm';
  document.title = [warning, title, STORE_NAME, 'spoolgc'].filter(Boolean).join(' · ');
  const freshness = isSelecting() ? `Held for your selection, ${age} old` : `Updated ${age} ago`;
  return html`<header>
      <button class="skip" onClick=${() => document.querySelector('main').focus()}>
        Skip to the content
      </button>
      <a class="brand" href=${to('')}>spoolgc</a>
      <span id="freshness" class="quiet">${at ? freshness : !isStale && 'Loading…'}</span>
      ${header}
    </header>
    ${
      isStale &&
      html`<p id="stale">
        ${at ? `These figures are ${age} old. ` : 'There are no figures. '}<span role="alert"
          >${error?.message}</span
        >
      </p>`
    }
    <main tabindex="-1" class=${isStale && !isLookup && 'old'}>${children}</main>`;
}

function Navigation({ current }) {
  const tab = ([view, { title }]) =>
    html`<a href=${to(view)} aria-current=${view === current ? 'page' : undefined}>${title}</a>`;
  const find = ({ text = '' }) =>
    /^[\da-f-]{32,36}$/i.test(text.trim())
      ? go('message', { id: text.trim() })
      : go('holders', { search: text });
  return html`<nav aria-label="Views">${[...VIEWS].filter(([, { parent }]) => !parent).map(tab)}</nav>
    <${Form} role="search" onSubmit=${find}>
      <input
        id="find"
        name="text"
        aria-label="A message's id, or a holder"
        placeholder="A message's id, or a holder"
        autocomplete="off"
      />
      <button>Find</button>
    <//>`;
}

function Store({ onMissing }) {
  const { view, params } = useRoute();
  const [token, setToken] = useToken();
  const [action, act] = useState();
  const [changes, setChanges] = useState(0);
  const polled = usePolled('api/status', REFRESH_EVERY, changes);
  const status = polled.data;
  const { title, View, parent = view, isLookup } = VIEWS.get(view) ?? NOT_FOUND;
  const subject = `${view} ${params.name ?? params.id}`;

  const shown = useRef(subject);
  useEffect(() => {
    if (shown.current === subject) return;
    shown.current = subject;
    act(undefined);
    document.querySelector('main').focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [subject]);

  const isMissing = polled.error?.status === 404 && !STORE_NAME;
  useEffect(() => void (isMissing && onMissing()), [isMissing]);
  if (isMissing) return undefined;

  const { store, role, report } = status ?? {};
  const place = [
    store,
    role === 'standby' && 'this daemon stands by',
    report?.owner && `owner ${report.owner.engineId}`,
  ];
  const header = html`${STORE_NAME && html`<${StoreSwitcher} />`}
    <span id="store" class="quiet">${place.filter(Boolean).join(' · ')}</span>
    <${TokenButton} />
    <div class="bar"><${Navigation} current=${parent} /></div>`;
  return html`<${Page.Provider} value=${{ status, token, setToken, act, changes }}>
    <${Frame}
      polled=${polled}
      title=${params.name ?? title}
      hasAlarm=${report?.alarms.length > 0}
      header=${header}
      isLookup=${isLookup}
    >
      ${(status || (isLookup && polled.error)) && html`<${View} key=${subject} params=${params} />`}
    <//>
    ${
      action &&
      html`<${ActionDialog}
        action=${action}
        onClose=${() => act(undefined)}
        onChange=${() => setChanges((n) => n + 1)}
      />`
    }
  <//>`;
}

function AllStores() {
  const polled = usePolled('api/stores', REFRESH_EVERY);
  const stores = polled.data?.stores;
  return html`<${Frame}
    polled=${polled}
    title="Stores"
    hasAlarm=${stores?.some(({ state }) => state !== 'ok')}
  >
    ${stores && html`<${Stores} stores=${stores} />`}
  <//>`;
}

/** A daemon that serves many stores has none at its root. */
function App() {
  const [hasMany, setMany] = useState(false);
  return hasMany ? html`<${AllStores} />` : html`<${Store} onMissing=${() => setMany(true)} />`;
}

render(html`<${App} />`, document.getElementById('app'));
