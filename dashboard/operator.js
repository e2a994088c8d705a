import { getAsOperator } from './api.js';
import { html, Page } from './html.js';
import { useContext, useState } from './lib/hooks.js';
import { Dialog, Failure, Field, Form, Quiet } from './widgets.js';

/** Each store of a daemon can have tokens of its own. */
const KEY = `spoolgc-token:${location.pathname}`;

/** A browser may forbid storage, and then the token lasts until the page is reloaded. */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

export function useToken() {
  const [token, setToken] = useState(() => stored((storage) => storage.getItem(KEY)) ?? undefined);
  function keep(next) {
    stored((storage) => (next ? storage.setItem(KEY, next) : storage.removeItem(KEY)));
    setToken(next);
  }
  return [token, keep];
}

const REFUSALS = {
  UNAUTHORIZED: 'The daemon does not know this token. It must be an API token, and not the read-only one.',
  API_OFF:
    'This daemon has no API token, so nothing can be changed through it. Start it with --api-token-file.',
};

async function check(token) {
  if (!/^[!-~]+$/.test(token)) throw new Error(REFUSALS.UNAUTHORIZED);
  const response = await getAsOperator(token, 'token').catch((error) => {
    throw error.code in REFUSALS ? new Error(REFUSALS[error.code]) : error;
  });
  const { rights } = await response.json();
  if (!rights.includes('operate'))
    throw new Error(`This token may ${rights.join(' and ')}, but not operate.`);
}

export function TokenForm({ onAccepted }) {
  const { setToken } = useContext(Page);
  const [error, setError] = useState();
  async function submit({ token = '' }) {
    try {
      await check(token.trim());
      setToken(token.trim());
      onAccepted?.();
    } catch (refusal) {
      setError(refusal);
    }
  }
  return html`<${Form} onSubmit=${submit}>
      <${Field} name="token" label="Operator's token" type="password" required wide />
      <button>Use this token</button>
    <//>
    <${Failure} error=${error} />`;
}

export function TokenButton() {
  const { token, setToken } = useContext(Page);
  const [isOpen, setOpen] = useState(false);
  const toggle = () => (token ? setToken(undefined) : setOpen(true));
  return html`<button type="button" class="small" onClick=${toggle}>
      ${token ? 'Forget token' : 'Enter token…'}
    </button>
    ${
      isOpen &&
      html`<${Dialog} title="Act as an operator" onClose=${() => setOpen(false)}>
        <${TokenForm} onAccepted=${() => document.querySelector('dialog').close()} />
        <${Quiet}
          >Actions and downloads need an API token that may operate. It is kept until this tab is closed.<//
        >
      <//>`
    }`;
}
