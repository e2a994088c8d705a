import { describe, expect, test } from 'vitest';
import { storeWithCli } from '../cli/support.js';
import { CLI, startCli } from '../support/cli.js';
import { waitFor } from '../support/wait.js';
import { logOf, LONG, preloading, sized } from '../support/loaded-stores.js';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const LEAP_DAY = '0 0 29 2 *';

const iso = (ms: number) => new Date(ms).toISOString();
const timesFrom = (first: number, count: number, step: number) =>
  Array.from({ length: count }, (_, index) => iso(first + index * step));

/**
 * Takes a daemon in Chicago through `times`, and returns those at which it ran `rollup`. At each of them
 * `purge` is due by `marker`. It comes after `rollup`, so once it has run, no `rollup` is still on its way.
 */
async function rollupsAt(times: string[], { schedule, marker }) {
  const { db } = await storeWithCli();
  const jobs = ['--job', `purge=${marker}`, '--job', `sample=${LEAP_DAY}`];
  const daemon = startCli(['daemon', '--schedule', schedule, ...jobs, '--log-level', 'debug'], {
    store: db.address,
    // The clock knows the scheduler's timers by the file that sets them.
    program: CLI,
    env: {
      ...preloading('stepped-clock.mjs'),
      TZ: 'America/Chicago',
      CLOCK_START: iso(Date.parse(times[0]) - MINUTE / 2),
    },
  });
  await waitFor(() => daemon.stderr.includes('history ran'));
  const linesAtStart = logOf(daemon).length;

  for (const time of times) {
    const purged = new RegExp(`"time":"${time}".*"purge ran".*\n`);
    daemon.child.stdin.write(`${time}\n`);
    await waitFor(() => purged.test(daemon.stderr), { interval: 1 });
  }

  const wakeUps = await waitFor(() => daemon.stdout.split('\n')[times.length - 1]);
  expect(Number(wakeUps), 'timers that fired').toBeLessThan(3 * times.length);
  const log = logOf(daemon).slice(linesAtStart);
  expect(log.filter(({ level }) => level === 'warn' || level === 'error')).toEqual([]);
  return log.filter(({ msg }) => msg === 'rollup ran').map(({ time }) => time);
}

describe.each([
  { change: 'an hour is skipped', at: Date.parse('2027-03-14T08:00Z') },
  { change: 'an hour is repeated', at: Date.parse('2026-11-01T07:00Z') },
])('when $change in local time', ({ at }) => {
  test(
    'a job that is due every minute runs every minute, and the daemon sleeps in between',
    LONG,
    async () => {
      // A gap or a burst would begin at the change. At full size, this goes on past the hour in question.
      const [before, after] = sized([5, 20], [180, 180]);
      const minutes = timesFrom(at - before * MINUTE, before + after, MINUTE);
      expect(await rollupsAt(minutes, { schedule: '* * * * *', marker: '* * * * *' })).toEqual(minutes);
    },
  );

  test.each([1, 2])('a job that is due at %d:30 runs once a day, at that time in UTC', LONG, async (hour) => {
    // From the start of the day of the change to the run of the next.
    const [before, after] = sized([9, 21], [72, 72]);
    const hours = timesFrom(at - before * HOUR + 30 * MINUTE, before + after, HOUR);
    const due = hours.filter((time) => time.includes(`T0${hour}:30`));
    expect(due.length).toBeGreaterThan(1);
    expect(await rollupsAt(hours, { schedule: `30 ${hour} * * *`, marker: '30 * * * *' })).toEqual(due);
  });
});
