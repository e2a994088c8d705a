import { validateDetailed } from 'node-cron';
import { JOBS } from '../../jobs/index.js';
import type { Job } from '../../jobs/job.js';
import { checkChoice, invalid, isPlainObject } from '../core/arguments.js';

export const JOB_NAMES = JOBS.map(({ name }) => name);

export function jobNamed(name: unknown): Job {
  return JOBS[JOB_NAMES.indexOf(checkChoice(name, 'The job', JOB_NAMES))] as Job;
}

function checkCron(expression: unknown, job: string): string {
  const refuse = (problem: string) =>
    invalid(
      `The schedule of ${job}`,
      expression,
      `a cron expression (${problem})`,
      "Write five fields, or six with the seconds first, such as '*/10 * * * * *' or '30 2 * * *' (UTC).",
    );
  if (typeof expression !== 'string') throw refuse('text');
  const cron = expression.trim().replace(/\s+/g, ' ');
  const { valid, errors } = validateDetailed(cron);
  if (!valid) throw refuse(errors[0]?.message ?? 'it does not parse');
  // */90 seconds is accepted by cron, and would fire every 60.
  const sizes = [60, 60, 24, 31, 12, 7].slice(-cron.split(' ').length);
  const overshoots = cron
    .split(' ')
    .some((field, index) => Number(/\/(\d+)/.exec(field)?.[1]) > (sizes[index] ?? 0));
  if (overshoots) throw refuse('a step is larger than its field');
  return cron;
}

/** The cron expression of each job. One that has none runs whenever `rollup` is due. */
export function resolveSchedules(
  schedule: string | undefined,
  schedules: unknown = {},
): Map<Job, string | undefined> {
  if (!isPlainObject(schedules))
    throw invalid('schedules', schedules, 'an object of cron expressions by job');
  const given = { ...(schedule === undefined ? {} : { rollup: schedule }), ...schedules };
  const resolved = new Map(JOBS.map((job) => [job, job.schedule]));
  for (const [name, expression] of Object.entries(given))
    resolved.set(jobNamed(name), checkCron(expression, name));
  return resolved;
}
