import { createTask } from 'node-cron';
import { expect, test } from 'vitest';
import { jobNamed, resolveSchedules } from '../../src/daemon/schedules.js';

const resolved = (cron: string) => resolveSchedules(cron).get(jobNamed('rollup'));

test.each([
  ['0 3 1 * 1', 'ambiguous'],
  ['0 0 3 1-7 * mon', 'ambiguous'],
  ['0 3 1-31 * 1', 'ambiguous'],
  ['0 0 30 2 *', 'impossible'],
  ['0 0 L-30 2 *', 'no date matches'],
  ['0 0 31W 2 *', 'no date matches'],
  ['*/5,*/90 * * * *', 'step is larger'],
])('the schedule %s is refused: %s', (cron, words) => {
  expect(() => resolved(cron)).toThrow(words);
});

test.each([
  ['0 3 * * 7', [0]],
  ['0 3 * * 5-7', [0, 5, 6]],
  ['0 3 ? * fri-sun', [0, 5, 6]],
  ['0 3 */2 * 1', [1]],
  ['0 3 * * 1#1', [1]],
  ['@weekly', [0]],
])('the schedule %s fires on the weekdays %j', (cron, weekdays) => {
  const task = createTask(resolved(cron), () => {}, { timezone: 'UTC' });
  expect(new Set(task.getNextRuns(6).map((run) => run.getUTCDay()))).toEqual(new Set(weekdays));
  task.destroy();
});
