import { moment } from './format.js';
import { html } from './html.js';
import { useEffect, useRef, useState } from './lib/hooks.js';
import { Quiet } from './widgets.js';

const HEIGHT = 160;
const DAY = new Intl.DateTimeFormat('en-US', { month: 'short', day: 'numeric', timeZone: 'UTC' });

/** A canvas cannot use the style sheet, so it asks at each drawing, and follows a change to dark. */
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(name);

/** Where no daemon recorded anything the line breaks, rather than join up or fall to zero. */
function withGaps(points) {
  const steps = points.slice(1).map(({ time }, index) => time - points[index].time);
  const usual = steps.toSorted((a, b) => a - b)[Math.floor(steps.length / 2)];
  const all = points.flatMap((point, index) =>
    steps[index] > 3 * usual ? [point, { time: point.time + 1, value: null }] : [point],
  );
  return [all.map(({ time }) => time), all.map(({ value }) => value)];
}

/** The first tick has its date, and so has the first of each new day. */
function timeLabels(_plot, ticks, _axis, _space, step) {
  return ticks.map((tick, index) => {
    const clock = new Date(tick).toISOString().slice(11, step < 60_000 ? 19 : 16);
    return index > 0 && DAY.format(ticks[index - 1]) === DAY.format(tick)
      ? clock
      : `${clock}\n${DAY.format(tick)}`;
  });
}

function createPlot(element, format, onPoint) {
  const { uPlot } = globalThis;
  const axis = {
    stroke: colour('--quiet'),
    ticks: { show: false },
    grid: { stroke: colour('--line'), width: 1 },
  };
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    ms: 1,
    tzDate: (time) => uPlot.tzDate(new Date(time), 'Etc/UTC'),
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: { y: { range: (_plot, _least, most) => [0, 1.1 * most || 1] } },
    series: [{}, { stroke: colour('--accent'), fill: colour('--area'), width: 2, points: { show: false } }],
    axes: [
      { ...axis, values: timeLabels, space: 70, size: 40 },
      { ...axis, values: (_plot, ticks) => ticks.map(format), size: 62 },
    ],
    hooks: {
      setCursor: [({ cursor: { idx }, data }) => onPoint({ time: data[0][idx], value: data[1][idx] })],
    },
  };
  return new uPlot(options, [[], []], element);
}

function Plot({ points, format, label }) {
  const [element, plot] = [useRef(), useRef()];
  const [pointed, setPointed] = useState({});
  useEffect(() => {
    plot.current = createPlot(element.current, format, setPointed);
    const sizes = new ResizeObserver(([{ contentRect }]) =>
      plot.current.setSize({ width: contentRect.width, height: HEIGHT }),
    );
    sizes.observe(element.current);
    return () => {
      sizes.disconnect();
      plot.current.destroy();
    };
  }, []);
  useEffect(() => plot.current.setData(withGaps(points)), [points]);
  const [first, last] = [points[0], points.at(-1)];
  const caption = Number.isFinite(pointed.value)
    ? `${format(pointed.value)} at ${moment(pointed.time)}`
    : `${moment(first.time)} to ${moment(last.time)}`;
  return html`<figure>
    <div class="chart" ref=${element} role="img" aria-label=${`${label}: ${format(last.value)} now`}></div>
    <figcaption class="quiet">${caption}</figcaption>
  </figure>`;
}

/** `points` are { time, value }, oldest first. */
export function Chart(props) {
  if (props.points.length >= 2) return html`<${Plot} ...${props} />`;
  return html`<${Quiet}>There is no history yet. The daemon adds a point with each pass.<//>`;
}
