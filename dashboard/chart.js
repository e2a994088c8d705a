import { quiet } from './dom.js';

const HEIGHT = 150;
const MARGIN = { left: 64, right: 8, top: 8, bottom: 22 };

function shape(tag, attributes, ...children) {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** 1, 2, 4, 6, 8 or 10 times a power of ten, whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return power * [1, 2, 4, 6, 8, 10].find((factor) => factor * power >= Math.max(value, 2));
}

/** Where no daemon recorded anything the line breaks, rather than join up or fall to zero. */
function stretchesOf(points) {
  const steps = points.slice(1).map(({ time }, index) => time - points[index].time);
  const usual = steps.toSorted((a, b) => a - b)[Math.floor(steps.length / 2)];
  const stretches = [];
  for (const [index, point] of points.entries()) {
    if (index === 0 || steps[index - 1] > 3 * usual) stretches.push([]);
    stretches.at(-1).push(point);
  }
  return stretches;
}

/** Draws `points` ({ time, value }, oldest first) on an axis that runs up to `now`. */
export function drawChart(container, points, { now, format, label }) {
  if (points.length < 2)
    return container.replaceChildren(
      quiet('There is no history yet. The daemon adds a point with each pass.'),
    );
  const width = container.clientWidth;
  const start = points[0].time;
  const top = roundUp(Math.max(...points.map(({ value }) => value)));
  const x = (time) => MARGIN.left + ((time - start) / (now - start)) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => MARGIN.top + (1 - value / top) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  const clock = (time) => new Date(time).toISOString().slice(11, now - start < 600_000 ? 19 : 16);

  const rules = [0, top / 2, top].flatMap((value) => [
    shape('line', { class: 'rule', x1: x(start), x2: x(now), y1: y(value), y2: y(value) }),
    shape('text', { x: MARGIN.left - 8, y: y(value) + 4, 'text-anchor': 'end' }, format(value)),
  ]);
  const times = [
    shape('text', { x: x(start), y: HEIGHT - 4 }, clock(start)),
    shape('text', { x: x(now), y: HEIGHT - 4, 'text-anchor': 'end' }, `${clock(now)} UTC`),
  ];
  const lines = stretchesOf(points).flatMap((stretch) => {
    const path = `M${stretch.map(({ time, value }) => `${x(time)},${y(value)}`).join('L')}h0`;
    return [
      shape('path', { class: 'area', d: `${path}V${y(0)}H${x(stretch[0].time)}Z` }),
      shape('path', { class: 'series', d: path }),
    ];
  });
  const description = `${label}: ${format(points.at(-1).value)} at ${clock(points.at(-1).time)} UTC`;
  container.replaceChildren(
    shape(
      'svg',
      { width, height: HEIGHT, role: 'img', 'aria-label': description },
      ...rules,
      ...lines,
      ...times,
    ),
  );
}
