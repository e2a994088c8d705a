import { words } from '../commands.js';
import { age, amount, counted, exactDuration, listed } from '../format.js';
import { html, Page } from '../html.js';
import { useContext } from '../lib/hooks.js';
import { to } from '../router.js';
import { Badge, Command, ErrorText, Facts, Name, Quiet, Section } from '../widgets.js';

export function Archive({ archive }) {
  const { report } = useContext(Page).status;
  const { name, filter, keep, waiting, archived, lastSealedAt, failure, behind, damagedSegments, damage } =
    archive;
  const trouble = [failure && 'failing', behind && 'behind', damagedSegments > 0 && 'damaged'].filter(
    Boolean,
  );
  const title = html`<${Name}
      name=${name}
    />${trouble.map((word) => html`<${Badge} tone="bad">${word}<//>`)}`;
  const oldest = waiting.oldestAt ? `, the oldest for ${age(report, waiting.oldestAt)}` : '';
  const facts = {
    Failing: failure && html`for ${age(report, failure.since)}: <${ErrorText} text=${failure.message} />`,
    Damage:
      damagedSegments > 0 && html`${counted(damagedSegments, 'segment')}: <${ErrorText} text=${damage} />`,
    Waiting: html`<a href=${to('messages', { holder: name })}>${amount(waiting)}</a>${oldest}`,
    Archived: `${amount(archived)} in ${counted(archived.segments, 'segment')}`,
    'Last segment': lastSealedAt ? `${age(report, lastSealedAt)} ago` : 'none yet',
    Topic: listed(archive.topic),
    Filter: filter && html`<code>${JSON.stringify(filter)}</code>`,
    Folder: html`<code>${archive.folder}</code>`,
    'Kept for': keep ? exactDuration(keep) : 'ever',
    'To search it': html`<${Command} rest=${words(['archive', 'find', name], { since: '1d' })} />`,
    'To verify it': html`<${Command} rest=${words(['archive', 'verify', name])} />`,
  };
  return html`<${Section} title=${title}><${Facts} facts=${facts} /><//>`;
}

export function Archives() {
  const { archives } = useContext(Page).status.report;
  return html`<h1>Archives</h1>
    ${archives.map((archive) => html`<${Archive} key=${archive.name} archive=${archive} />`)}
    ${archives.length === 0 && html`<${Quiet}>This store has no archive.<//>`}`;
}
