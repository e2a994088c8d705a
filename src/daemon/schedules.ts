import { JOBS } from '../../jobs/index.js';
import type { Job } from '../../jobs/job.js';
import { checkChoice, invalid, isPlainObject, withoutEffect } from '../core/arguments.js';
import libraries from '../core/libraries.cjs';

export const JOB_NAMES = JOBS.map(({ name }) => name);

export function jobNamed(name: unknown): Job {
  return JOBS[JOB_NAMES.indexOf(checkChoice(name, 'The job', JOB_NAMES))] as Job;
}

/** The library accepts days such as `L-30` of February, and throws when it comes to look for one. */
function everFires(cron: string): boolean {
  const task = libraries.cron().createTask(cron, () => undefined, { timezone: 'UTC' });
  try {
    return task.getNextRuns(1).length > 0;
  } catch {
    return false;
  } finally {
    void task.destroy();
  }
}

export function checkCron(expression: unknown, job: string): string {
  const refuse = (
    problem: string,
    hint = "Write five fields, or six with the seconds first, such as '*/10 * * * * *' or '30 2 * * *' (UTC).",
  ) => invalid(`The schedule of ${job}`, expression, `a cron expression (${problem})`, hint);
  if (typeof expression !== 'string') throw refuse('text');
  const cron = expression.trim().replace(/\s+/g, ' ');
  const { valid, errors } = libraries.cron().validateDetailed(cron);
  // The library's message quotes the whole field.
  if (!valid)
    throw refuse(errors.find(({ message }) => message.length <= 200)?.message ?? 'it does not parse');
  // */90 seconds is accepted by cron, and would fire every 60.
  const fields = cron.split(' ');
  const sizes = [60, 60, 24, 31, 12, 7].slice(-fields.length);
  const overshoots = fields.some((field, index) =>
    [...field.matchAll(/\/(\d+)/g)].some(([, step]) => Number(step) > (sizes[index] ?? 0)),
  );
  if (overshoots) throw refuse('a step is larger than its field');
  // Unless one of them starts with a star, crontab fires on either day, and other schedulers only on both.
  if ([fields.at(-3), fields.at(-1)].every((days = '*') => !/^[*?]/.test(days))) {
    throw refuse(
      'a day of the month beside a day of the week is ambiguous',
      "Write * for one of them. For the first Monday of each month, write '0 3 * * 1#1'.",
    );
  }
  if (!everFires(cron)) throw refuse('no date matches it');
  return cron;
}

/** The cron expression of each job. One that has none runs whenever `rollup` is due. */
export function resolveSchedules(
  schedule: string | undefined,
  schedules: unknown = {},
): Map<Job, string | undefined> {
  if (!isPlainObject(schedules))
    throw invalid('schedules', schedules, 'an object of cron expressions by job');
  if (schedule !== undefined && 'rollup' in schedules)
    throw withoutEffect('schedule (--schedule)', 'beside a schedule for the job rollup', 'Give one of them.');
  const given = { ...(schedule === undefined ? {} : { rollup: schedule }), ...schedules };
  const resolved = new Map(JOBS.map((job) => [job, job.schedule]));
  for (const [name, expression] of Object.entries(given))
    resolved.set(jobNamed(name), checkCron(expression, name));
  return resolved;
}
