import { getAsOperator, postAsOperator } from './api.js';
import { html, Page } from './html.js';
import { useContext, useEffect, useRef, useState } from './lib/hooks.js';
import { TokenForm } from './operator.js';
import { Command, Dialog, Failure, Field, Form, Quiet, valuesOf } from './widgets.js';

function Commands({ action, given }) {
  return html`${
      action.rehearsal &&
      html`<${Quiet}>To see the figures in a terminal:<//> <${Command} rest=${action.rehearsal(given)} />`
    }
    <${Quiet}>To do it in a terminal:<//>
    <${Command} rest=${action.command(given)} />`;
}

/** Figures first, then the button that acts, then the result. Changing a field takes the figures and the button away. */
export function ActionDialog({ action, onClose, onChange }) {
  const { token, setToken } = useContext(Page);
  const [given, setGiven] = useState({});
  const [{ step, seen, lines = [], error }, setState] = useState({ step: 'asking' });
  const [turn, outcome] = [useRef(0), useRef()];
  const api = {
    get: async (path) => (await getAsOperator(token, path)).json(),
    post: (path, body) => postAsOperator(token, path, body),
  };

  async function advance(meanwhile, work) {
    const mine = ++turn.current;
    setState({ step: meanwhile });
    const next = await work().catch((failure) => {
      if (failure.code === 'UNAUTHORIZED') setToken(undefined);
      return { step: 'asking', error: failure };
    });
    if (mine === turn.current) setState(next);
  }
  const count = (values) =>
    advance('counting', async () => {
      const figures = await action.figures(api, values);
      return { step: 'counted', seen: { ...figures, values }, lines: figures.lines };
    });
  async function run() {
    outcome.current.focus();
    await advance('acting', async () => ({ step: 'done', lines: await action.run(api, seen.values, seen) }));
    onChange();
  }
  function edit(event) {
    turn.current++;
    setGiven(valuesOf(event.currentTarget));
    setState({ step: 'asking' });
  }
  useEffect(() => void (token && !action.fields && count({})), [token]);

  const isOpen = step !== 'acting' && step !== 'done';
  const waiting = { counting: 'Counting…', acting: 'Working…' }[step];
  return html`<${Dialog} title=${action.title} onClose=${onClose} isBusy=${step === 'acting'}>
    ${
      isOpen &&
      html`<${Form} onSubmit=${(values) => token && count(values)} onInput=${edit}>
        ${action.fields?.map((field) => html`<${Field} ...${field} value=${given[field.name]} />`)}
        ${token && (action.fields || error) && html`<button>Show the figures</button>`}
      <//>`
    }
    <div id="outcome" role="status" tabindex="-1" ref=${outcome}>
      ${[waiting, ...lines].filter(Boolean).map((line) => html`<p>${line}</p>`)}
    </div>
    <${Failure} error=${error} />
    ${
      token &&
      step === 'counted' &&
      !seen.isEmpty &&
      html`<button id="confirm" class=${action.destroys ? 'danger' : 'primary'} onClick=${run}>
        ${action.verb}
      </button>`
    }
    ${isOpen && html`<${Commands} action=${action} given=${given} />`}
    ${
      !token &&
      html`<${Quiet}>To do it here, enter an API token that may operate. The figures come first.<//>
        <${TokenForm} />`
    }
  <//>`;
}
