import { STORE_NAME } from './router.js';

/** The daemon gives up on the database after 5 s and says so. Longer silence is the daemon's own. */
const READ_TIMEOUT = 8_000;
const PROBE_TIMEOUT = 2_000;

const BY_STATUS = {
  401: 'The daemon no longer accepts the password of this page. Reload the page, and enter its token as the password.',
  403: 'The daemon refuses this host name. Open the page at localhost, or give the daemon a token.',
};

/** Built without the page's own credentials, which fetch refuses in a URL. */
const urlOf = (path) => new URL(path, location.origin + location.pathname);

async function failureOf(response) {
  const { status } = response;
  const { error, hint } = await response.json().catch(() => ({}));
  const text = [error?.message ?? error, error?.hint ?? hint].filter(Boolean).join(' ');
  const fallback =
    BY_STATUS[status] ?? `The daemon, or a proxy in front of it, answered with status ${status}.`;
  return Object.assign(new Error(text || fallback), { status, code: error?.code });
}

/** A request also hangs while the browser asks for a password, and the probe needs none. */
async function whyNoAnswer() {
  const probe = await fetch(urlOf(STORE_NAME ? '../../livez' : 'livez'), {
    signal: AbortSignal.timeout(PROBE_TIMEOUT),
  }).catch(() => undefined);
  return probe?.ok
    ? 'The daemon is running, but this request got no answer. The browser may be waiting for the password.'
    : 'The daemon does not answer.';
}

async function send(path, options, explainSilence = whyNoAnswer) {
  const response = await fetch(urlOf(path), options).catch(async () => {
    throw new Error(await explainSilence());
  });
  if (!response.ok) throw await failureOf(response);
  return response;
}

/** Reads what the read-only token may see. */
export async function read(path) {
  const options = { signal: AbortSignal.timeout(READ_TIMEOUT) };
  return (await send(path, options)).json();
}

const bearing = (token) => ({ Authorization: `Bearer ${token}` });

export const getAsOperator = (token, path) => send(`v1/${path}`, { headers: bearing(token) });

export async function postAsOperator(token, path, body) {
  const headers = { ...bearing(token), 'Content-Type': 'application/json' };
  const ifSilent = () => 'The daemon did not answer, so this may or may not have been done.';
  return (await send(`v1/${path}`, { method: 'POST', headers, body: JSON.stringify(body) }, ifSilent)).json();
}

/** Saves a part as a file. Its type is dropped, so that no stored body can become a page of this origin. */
export async function download(token, id, name) {
  const response = await getAsOperator(token, `messages/${id}/parts/${encodeURIComponent(name)}`);
  const bytes = await response.blob();
  const href = URL.createObjectURL(bytes.slice(0, bytes.size, 'application/octet-stream'));
  Object.assign(document.createElement('a'), { href, download: name === 'body' ? id : name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
