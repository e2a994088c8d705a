import { commandLine } from './commands.js';
import { capital, moment } from './format.js';
import { html, Page } from './html.js';
import { useContext, useLayoutEffect, useRef, useState } from './lib/hooks.js';
import { to } from './router.js';

export const Quiet = ({ children }) => html`<p class="quiet">${children}</p>`;

export const Failure = ({ error }) => error && html`<p class="failure" role="alert">${error.message}</p>`;

export function Section({ id, title, aside, children }) {
  return html`<section id=${id}>
    <div class="heading">
      <h2>${title}</h2>
      ${aside}
    </div>
    ${children}
  </section>`;
}

/** Names often differ only at their end, so they wrap at their separators and are never cut short. */
export function Name({ name }) {
  const pieces = name.split(/(?<=[.:/_])/);
  return html`<bdi>${pieces.map((piece) => html`${piece}<wbr />`)}</bdi>`;
}

export const HolderLink = ({ name }) => html`<a href=${to('holder', { name })}><${Name} name=${name} /></a>`;

export const MessageLink = ({ id }) => html`<a class="id" href=${to('message', { id })}>${id}</a>`;

export const Badge = ({ tone = '', children }) => html` <span class="badge ${tone}">${children}</span>`;

/** An error's cause can be on any line, so only indented lines, which are those of a stack, are folded away. */
export function ErrorText({ text = '' }) {
  const lines = text.trim().split('\n');
  const gist = lines.filter((line) => !/^\s/.test(line) || /^\s*\[?cause/i.test(line));
  if (gist.length === lines.length) return html`<span class="error">${text.trim()}</span>`;
  return html`<details class="error">
    <summary>${gist.join('\n')}</summary>
    <pre>${text}</pre>
  </details>`;
}

/** `rest` is the words after `spoolgc`. */
export function Command({ rest }) {
  const line = commandLine(rest, useContext(Page).status?.store ?? 'ADDRESS');
  const [copied, setCopied] = useState();
  const code = useRef();
  // The clipboard is closed to a page that came over plain HTTP from another host.
  const copy = () => navigator.clipboard?.writeText(line).then(() => setCopied(line), select) ?? select();
  const select = () => document.getSelection().selectAllChildren(code.current);
  return html`<span class="command">
    <code ref=${code}>${line}</code>
    <button type="button" class="small" onClick=${copy}>${copied === line ? 'Copied' : 'Copy'}</button>
  </span>`;
}

/** Opens the dialog of an action from actions.js. */
export function Act({ action, small, children }) {
  const { act } = useContext(Page);
  return html`<button type="button" class=${small && 'small'} onClick=${() => act(action)}>
    ${children}…
  </button>`;
}

/** A row that a refresh moves loses the focus, since the browser takes it out of the page for a moment. */
function useSteadyFocus() {
  const focused = document.activeElement;
  useLayoutEffect(() => {
    if (document.activeElement === document.body && focused?.isConnected)
      focused.focus({ preventScroll: true });
  });
}

/**
 * Each column has a `title` and a `cell` function, and may have a `kind` for its style and a `header` to show.
 * On a phone a row becomes a card, in which each cell has its title.
 */
export function Table({ columns, rows, keyOf, empty }) {
  useSteadyFocus();
  if (rows.length === 0) return html`<${Quiet}>${empty}<//>`;
  const shown = columns.filter(Boolean);
  const heading = ({ title, kind, header, sorted }) =>
    html`<th scope="col" class=${kind} aria-sort=${sorted}>${header ?? title}</th>`;
  const cells = (row) =>
    shown.map(({ title, kind, cell }) => html`<td class=${kind} data-title=${title}>${cell(row)}</td>`);
  return html`<table>
    <thead>
      <tr>
        ${shown.map(heading)}
      </tr>
    </thead>
    <tbody>
      ${rows.map(
        (row, index) =>
          html`<tr key=${keyOf?.(row) ?? index}>
            ${cells(row)}
          </tr>`,
      )}
    </tbody>
  </table>`;
}

/** Leaves out those that have no value. */
export function Facts({ facts }) {
  const known = Object.entries(facts).filter(([, value]) => value || value === 0);
  return html`<dl>
    ${known.map(
      ([name, value]) =>
        html`<div key=${name}>
          <dt>${name}</dt>
          <dd>${value}</dd>
        </div>`,
    )}
  </dl>`;
}

export function Figure({ label, value, detail, tone = '', href }) {
  const Tag = href ? 'a' : 'div';
  return html`<${Tag} class="tile" href=${href}>
    <span class="quiet">${label}</span>
    <span class="figure ${tone}">${value}</span>
    <span class="quiet">${detail}</span>
  <//>`;
}

/** Shows the result of `useRead` through its child, a function, and says when that was read. */
export function Answer({ of: { data, error, at, isLoading, refresh }, children: show }) {
  const again = refresh && html` <button type="button" class="small" onClick=${refresh}>Refresh</button>`;
  return html`<div class="answer" aria-busy=${isLoading}>
    <${Failure} error=${error} />
    ${data && html`<div class=${error && 'old'}>${show(data)}</div>`}
    <p class="quiet as-of">${isLoading ? 'Loading…' : at && `As of ${moment(at)}.`}${again}</p>
  </div>`;
}

/** Takes its `value` from the address, but leaves what is being typed alone when the page is redrawn. */
export function Field({ name, label = capital(name), value = '', choices, wide, ...rest }) {
  const control = useRef();
  useLayoutEffect(() => void (control.current.value = value), [value]);
  const option = ([choice, text]) => html`<option value=${choice}>${text}</option>`;
  return html`<label class=${wide && 'wide'}>
    <span class="quiet">${label}</span>
    ${
      choices
        ? html`<select ref=${control} name=${name} ...${rest}>
            ${Object.entries(choices).map(option)}
          </select>`
        : html`<input
            ref=${control}
            name=${name}
            autocomplete="off"
            autocapitalize="off"
            spellcheck=${false}
            ...${rest}
          />`
    }
  </label>`;
}

/** The fields of a form that are not empty. */
export function valuesOf(form) {
  return Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim() !== ''));
}

export function Form({ onSubmit, children, ...rest }) {
  function submit(event) {
    event.preventDefault();
    onSubmit(valuesOf(event.currentTarget));
  }
  return html`<form onSubmit=${submit} ...${rest}>${children}</form>`;
}

/** Links through a list that has cursors. The way to an earlier page is Back. */
export function Pager({ view, params, next, label = 'Next page' }) {
  return html`<p class="pager">
    ${params.after && html`<a href=${to(view, { ...params, after: undefined })}>First page</a>`}
    ${next && html`<a href=${to(view, { ...params, after: next })}>${label}</a>`}
  </p>`;
}

/** The browser keeps the focus inside, closes it on Escape, and gives the focus back. */
export function Dialog({ title, onClose, isBusy, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const hold = (event) => isBusy && event.preventDefault();
  return html`<dialog ref=${dialog} aria-labelledby="dialog-title" onClose=${onClose} onCancel=${hold}>
    <div class="heading">
      <h2 id="dialog-title">${title}</h2>
      <button type="button" class="small" disabled=${isBusy} onClick=${() => dialog.current.close()}>
        Close
      </button>
    </div>
    ${children}
  </dialog>`;
}
