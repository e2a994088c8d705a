import { byId, element } from './dom.js';
import { duration } from './format.js';
import { showExplanation, showStatus } from './sections.js';

const REFRESH_EVERY = 2_000;
const TIMEOUT = 8_000;
/** Figures older than this are marked even if no request has failed yet, as after the machine slept. */
const STALE_AFTER = 10_000;

let latest;
let failure;

async function get(path) {
  // Built without the page's own credentials, which fetch refuses in a URL.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT) }).catch(() => {
    throw new Error('The daemon does not answer.');
  });
  const body = await response
    .json()
    .catch(() => ({ error: `The daemon answered with status ${response.status}.` }));
  if (body.error !== undefined) throw new Error(body.error);
  return body;
}

function showFreshness() {
  const age = latest && Date.now() - latest.at;
  const isStale = failure !== undefined || age > STALE_AFTER;
  const figures = latest ? `These figures are ${duration(age)} old.` : 'There are no figures.';
  document.body.classList.toggle('stale', isStale);
  document.title = isStale
    ? 'No data · spoolgc'
    : latest?.status.report.alarms.length
      ? 'Alarm · spoolgc'
      : 'spoolgc';
  byId('stale').hidden = !isStale;
  byId('stale').textContent = `${figures} ${failure ?? ''}`;
  if (latest || isStale) byId('freshness').textContent = latest ? `Updated ${duration(age)} ago` : '';
}

async function ask(id) {
  byId('why-id').value = id;
  try {
    showExplanation(await get(`api/why?${new URLSearchParams({ id })}`));
  } catch (error) {
    byId('answer').replaceChildren(element('p', 'bad', error.message));
  }
  byId('why').scrollIntoView({ block: 'nearest' });
}

async function refresh() {
  try {
    latest = { status: await get('api/status'), at: Date.now() };
    showStatus(latest.status, ask);
    failure = undefined;
  } catch (error) {
    failure = error.message;
  }
  showFreshness();
  setTimeout(refresh, REFRESH_EVERY);
}

document.querySelector('form').addEventListener('submit', (event) => {
  event.preventDefault();
  ask(byId('why-id').value);
});
addEventListener('resize', () => latest && showStatus(latest.status, ask));
setInterval(showFreshness, 1_000);
refresh();
