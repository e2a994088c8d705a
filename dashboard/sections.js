import { drawChart } from './chart.js';
import { byId, element, quiet, table } from './dom.js';
import { age, count, short, size } from './format.js';

const STATES = ['ready', 'leased', 'delayed', 'blocked', 'suspended'];

function figure(label, value, detail, tone = '') {
  return element(
    'div',
    '',
    element('span', 'quiet', label),
    element('span', `figure ${tone}`, value),
    element('span', 'quiet', detail),
  );
}

const atLeast = (report, name, text) => (report.lowerBounds.includes(name) ? `${text}+` : text);

function deadRowsFigure({ deadRows: { count: rows, keptBy }, alarms }) {
  const tone = alarms.some(({ kind }) => kind === 'dead-rows') ? 'bad' : '';
  const detail = keptBy ? `kept by ${keptBy.kind.replace('-', ' ')} ${keptBy.name}` : 'waiting for vacuum';
  return Object.assign(figure('Dead rows', count(rows), detail, tone), { title: keptBy?.description ?? '' });
}

function showSummary(report) {
  const { messages, bytes, collector, disk } = report;
  byId('verdict').textContent = report.verdict;
  byId('alarms').replaceChildren(
    ...report.alarms.map(({ message, command }) => element('li', '', `${message} Next: spoolgc ${command}`)),
  );
  const lastPass = collector.lastPassAt
    ? `last pass ${age(report, collector.lastPassAt)} ago`
    : 'no pass yet';
  const [state, tone] = collector.problem
    ? ['Stalled', 'bad']
    : collector.paused
      ? ['Paused', 'bad']
      : ['Running', 'good'];
  const tiles = [
    figure('Stored', size(bytes.stored), `${count(messages.stored)} messages`),
    figure(
      'Collectable',
      atLeast(report, 'collectable', size(bytes.collectable)),
      `${atLeast(report, 'collectable', count(messages.collectable))} messages`,
    ),
    figure('Saved', size(bytes.savedByStoringOnce), 'by storing once'),
    figure('On disk', size(disk.fileBytes), disk.isEstimate ? 'estimated' : 'with free pages'),
    ...(report.deadRows ? [deadRowsFigure(report)] : []),
    figure('Collector', state, lastPass, tone),
  ];
  for (const tile of tiles) tile.className = 'tile';
  byId('tiles').replaceChildren(...tiles);
}

function showPipeline(report) {
  const { pipeline, purged } = report;
  const depth = (stage) => atLeast(report, stage, count(pipeline[stage]));
  const log = (n) =>
    figure(
      `Log ${n}${pipeline.activeLog === n ? ' (being written)' : ''}`,
      depth(`log${n}`),
      'reference changes',
    );
  const stages = [
    [log(1), log(2)],
    [figure('Totals', depth('totals'), 'messages with a reference total')],
    [figure('Zero-sum', depth('zeroSum'), 'messages for the next purge to check')],
    [figure('Purged', count(purged.messages), size(purged.bytes))],
  ];
  byId('pipeline').replaceChildren(...stages.map((figures) => element('li', '', ...figures)));
}

function showCharts({ report, history }) {
  const now = Date.parse(report.time);
  const points = history.points.map((point) => ({ ...point, time: Date.parse(point.time) }));
  const stored = [
    ...points.map(({ time, storedBytes }) => ({ time, value: storedBytes })),
    { time: now, value: report.bytes.stored },
  ];
  const rates = points.slice(1).map(({ time, purgedMessages }, index) => ({
    time,
    value: Math.max(
      0,
      (1000 * (purgedMessages - points[index].purgedMessages)) / (time - points[index].time),
    ),
  }));
  drawChart(byId('stored-chart'), stored, { now, format: size, label: 'Stored' });
  drawChart(byId('rate-chart'), rates, { now, format: short, label: 'Collected per second' });
}

function bar({ bytes, exclusiveBytes = 0 }, most) {
  const parts = [exclusiveBytes, bytes - exclusiveBytes].map((share) => {
    const part = element('span');
    part.style.width = `${(100 * share) / Math.max(1, most)}%`;
    return part;
  });
  return element('div', 'bar', ...parts);
}

function noteOn({ kind, paused, stoppedSince }) {
  if (kind === 'hold' || kind === 'archive') return ` (${kind})`;
  return paused ? ' (paused)' : stoppedSince ? ' (stopped)' : '';
}

function showHolders(report) {
  const { holders, holderCount, exact, scannedAt } = report;
  if (holders.length === 0)
    return byId('holders').replaceChildren(quiet('There is no subscription or hold.'));
  const numbers = [
    'Size',
    'Unshared',
    'Messages',
    'Oldest',
    ...STATES.map((state) => state[0].toUpperCase() + state.slice(1)),
  ];
  const sampled = (holder, figure, format) =>
    (exact || holder.messages === 0 || holder[figure] === undefined ? '' : '~') + format(holder[figure]);
  const rows = holders.map((holder) => [
    holder.name + noteOn(holder),
    bar(holder, holders[0].bytes),
    ...[size(holder.bytes), sampled(holder, 'exclusiveBytes', size), count(holder.messages)],
    holder.oldestAt ? age(report, holder.oldestAt) : '',
    ...STATES.map((state) => (state === 'suspended' ? count(holder[state]) : sampled(holder, state, count))),
  ]);
  const notes = [
    'The darker part of a bar is unshared: no other holder needs those messages.',
    holderCount > holders.length && `${count(holderCount - holders.length)} smaller holders are not shown.`,
    !exact &&
      (scannedAt
        ? `Figures with ~ were sampled ${age(report, scannedAt)} ago, and are scaled down where there is less now.`
        : 'There is no sample yet.'),
  ];
  const columns = [['Holder'], [''], ...numbers.map((heading) => [heading, 'number'])];
  byId('holders').replaceChildren(table(columns, rows), quiet(notes.filter(Boolean).join(' ')));
}

function showSuspended({ report, suspended }, ask) {
  const link = (id) =>
    Object.assign(element('button', 'link', `…${id.slice(-12)}`), { title: id, onclick: () => ask(id) });
  const rows = suspended.map(({ id, subscription, suspendedAt, error }) => [
    link(id),
    subscription,
    age(report, suspendedAt),
    error,
  ]);
  const columns = [['Message'], ['Subscription'], ['For', 'number'], ['Last error', 'rest']];
  byId('suspended').replaceChildren(rows.length > 0 ? table(columns, rows) : quiet('None.'));
}

function showRuns({ report, runs }) {
  const figuresOf = ({ figures }) =>
    Object.entries(figures)
      .filter(([, value]) => value)
      .map(([name, value]) => `${name} ${name === 'bytes' ? size(value) : count(value)}`)
      .join(', ');
  const rows = runs.map((run) => [
    run.job,
    `${age(report, run.startedAt)} ago`,
    `${count(run.durationMs)} ms`,
    run.error === undefined ? figuresOf(run) || 'nothing to do' : element('span', 'bad', run.error),
  ]);
  const columns = [['Job'], ['Began', 'number'], ['Took', 'number'], ['Result', 'rest']];
  byId('runs').replaceChildren(rows.length > 0 ? table(columns, rows) : quiet('No job has run yet.'));
}

/** `ask` is called with the id of a message that was clicked. */
export function showStatus(status, ask) {
  const { report, store } = status;
  byId('store').textContent = report.owner ? `${store} · owner ${report.owner.engineId}` : store;
  byId('figures').hidden = false;
  showSummary(report);
  showPipeline(report);
  showCharts(status);
  showHolders(report);
  showSuspended(status, ask);
  showRuns(status);
}

export function showExplanation({ verdict, stored, topic, size: bytes, publishedAt, holders, steps }) {
  const rows = holders.map(({ name, state, since, attempts, lastError = '' }) => [
    name,
    state,
    since,
    count(attempts),
    lastError,
  ]);
  const columns = [['Holder'], ['State'], ['Since'], ['Attempts', 'number'], ['Last error', 'rest']];
  const facts = `${size(bytes)}, ${count(holders.length)} ${holders.length === 1 ? 'reference' : 'references'}, published to ${topic} at ${publishedAt}.`;
  byId('answer').replaceChildren(
    element('p', '', element('strong', '', verdict)),
    ...(stored ? [quiet(facts)] : []),
    ...(rows.length > 0 ? [element('div', 'scroll', table(columns, rows))] : []),
    element('ol', '', ...steps.map((step) => element('li', '', step))),
  );
}
