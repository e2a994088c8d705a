import { pauseOrResume, purge } from '../actions.js';
import { Chart } from '../chart.js';
import { age, capital, count, counted, duration, short, size } from '../format.js';
import { html, Page } from '../html.js';
import { useContext, useMemo } from '../lib/hooks.js';
import { to } from '../router.js';
import { Act, Command, ErrorText, Figure, Section, Table } from '../widgets.js';
import { atLeast, Pipeline } from './counts.js';
import { HolderTable } from './holders.js';
import { SuspendedSummary } from './suspended.js';

/** More would push the holders off the screen, so the rest unfold. */
const ALARMS_SHOWN = 3;

/** The view in which an alarm of each kind is dealt with. */
const ALARM_VIEWS = {
  suspended: [to('suspended'), 'See the suspended deliveries'],
  archive: [to('archives'), 'See the archives'],
  'set-aside': [to('holder', { name: 'spoolgc:set-aside' }), 'See the messages'],
};

function Verdict({ report }) {
  const { finding, command, blame, holders } = report;
  const blamed = command !== 'purge' && blame?.kind !== 'upload' && blame && holders[0];
  const [, headline, more] = /^(.*?(?:\. |$))(.*)$/s.exec(finding);
  return html`<h1 id="verdict">${headline}<span class="more">${more}</span></h1>
    ${
      command &&
      html`<p id="next" class="next">
        <strong>Next:</strong>
        ${blamed && html`<a class="button primary" href=${to('holder', { name: blamed.name })}>Open this holder</a>`}
        ${blamed?.paused && html`<${Act} action=${pauseOrResume(blamed)}>Resume<//>`}
        ${command === 'purge' && html`<${Act} action=${purge}>Purge<//>`}
        <${Command} rest=${command} />
      </p>`
    }`;
}

function Alarm({ kind, message, command, holder }) {
  const [href, label] = holder ? [to('holder', { name: holder }), 'Open it'] : (ALARM_VIEWS[kind] ?? []);
  return html`<li>
    <span>${message} ${href && html`<a href=${href}>${label}</a>`}</span>
    ${command && html`<${Command} rest=${command} />`}
  </li>`;
}

function Alarms({ alarms }) {
  const list = (some) =>
    html`<ul>
      ${some.map((alarm) => html`<${Alarm} ...${alarm} />`)}
    </ul>`;
  const rest = alarms.slice(ALARMS_SHOWN);
  const kinds = [...new Set(rest.map(({ kind }) => kind))].join(', ');
  return html`<div id="alarms">
    ${list(alarms.slice(0, ALARMS_SHOWN))}
    ${
      rest.length > 0 &&
      html`<details>
        <summary class="bad">${counted(rest.length, 'more alarm')}: ${kinds}</summary>
        ${list(rest)}
      </details>`
    }
  </div>`;
}

function DeadRows({ report: { deadRows, alarms } }) {
  const { keptBy } = deadRows;
  const tone = alarms.some(({ kind }) => kind === 'dead-rows') ? 'bad' : '';
  const detail = keptBy ? `kept by ${keptBy.kind.replace('-', ' ')} ${keptBy.name}` : 'waiting for vacuum';
  return html`<${Figure} label="Dead rows" value=${count(deadRows.count)} detail=${detail} tone=${tone} />`;
}

function Tiles({ report, collectorState }) {
  const { messages, bytes, collector, disk } = report;
  const lastPass = collector.lastPassAt
    ? `last pass ${age(report, collector.lastPassAt)} ago`
    : 'no pass yet';
  const tone = { running: 'good', starting: '' }[collectorState] ?? 'bad';
  const isPartial = report.lowerBounds.includes('collectable');
  const nextPurge = collector.nextPurgeAt
    ? `, purge in ${duration(Date.parse(collector.nextPurgeAt) - Date.parse(report.time))}`
    : '';
  return html`<div id="tiles" class="tiles">
    <${Figure} label="Collector" value=${capital(collectorState)} detail=${lastPass} tone=${tone} />
    <${Figure}
      label="Stored"
      value=${size(bytes.stored)}
      detail=${counted(messages.stored, 'message')}
      href=${to('messages')}
    />
    <${Figure}
      label="Collectable"
      value=${atLeast(report, 'collectable', size(bytes.collectable))}
      detail=${`${isPartial ? 'at least ' : ''}${counted(messages.collectable, 'message')}${nextPurge}`}
      href=${to('messages', { state: 'collectable' })}
    />
    <${Figure} label="Saved" value=${size(bytes.savedByStoringOnce)} detail="by storing once" />
    <${Figure}
      label="On disk"
      value=${size(disk.fileBytes)}
      detail=${disk.isEstimate ? 'estimated' : 'with free pages'}
    />
    ${report.deadRows && html`<${DeadRows} report=${report} />`}
  </div>`;
}

function seriesOf({ report, history }) {
  const points = history.points.map((point) => ({ ...point, time: Date.parse(point.time) }));
  const stored = points.map(({ time, storedBytes }) => ({ time, value: storedBytes }));
  const rates = points.slice(1).map(({ time, purgedMessages }, index) => ({
    time,
    value: Math.max(
      0,
      (1000 * (purgedMessages - points[index].purgedMessages)) / (time - points[index].time),
    ),
  }));
  const now = Date.parse(report.time);
  return {
    stored: [...stored.filter(({ time }) => time < now), { time: now, value: report.bytes.stored }],
    rates,
  };
}

function Runs({ report, runs }) {
  const figuresOf = ({ figures }) =>
    Object.entries(figures)
      .filter(([, value]) => value)
      .map(([name, value]) => `${name} ${name === 'bytes' ? size(value) : count(value)}`)
      .join(', ');
  const result = (run) =>
    run.error === undefined ? figuresOf(run) || 'nothing to do' : html`<${ErrorText} text=${run.error} />`;
  const columns = [
    { title: 'Job', cell: (run) => run.job },
    { title: 'Began', kind: 'number', cell: (run) => `${age(report, run.startedAt)} ago` },
    { title: 'Took', kind: 'number', cell: (run) => `${count(run.durationMs)} ms` },
    { title: 'Result', kind: 'rest', cell: result },
  ];
  return html`<${Table}
    columns=${columns}
    rows=${runs}
    keyOf=${(run) => run.job + run.startedAt}
    empty="No job has run yet."
  />`;
}

export function Overview() {
  const { status } = useContext(Page);
  const { report, suspended } = status;
  const { stored, rates } = useMemo(() => seriesOf(status), [status]);
  const { holders, holderCount } = report;
  const all =
    holderCount > holders.length && html`<a href=${to('holders')}>All ${count(holderCount)} holders</a>`;
  return html`<${Verdict} report=${report} />
    <${Alarms} alarms=${report.alarms} />

    <${Tiles} ...${status} />
    <${Section} id="holders" title="Holders, the most pressing first" aside=${all}>
      <${HolderTable} holders=${holders} empty="There is no subscription or hold." />
    <//>
    ${
      suspended.deliveries > 0 &&
      html`<${Section} id="suspended" title="Suspended deliveries"
        ><${SuspendedSummary} ...${suspended}
      /><//>`
    }
    <div class="pair">
      <${Section} title="Stored bytes"><${Chart} points=${stored} format=${size} label="Stored" /><//>
      <${Section} title="Messages collected per second">
        <${Chart} points=${rates} format=${short} label="Collected per second" />
      <//>
    </div>
    <${Pipeline} />
    <${Section} id="runs" title="Recent runs"><${Runs} ...${status} /><//>`;
}
