import { createContext, Script, type Context } from 'node:vm';

let context: Context | undefined;
let script: Script | undefined;

/**
 * Runs `work`, and stops it, even inside a regular expression, once it has had `limit` milliseconds.
 * No `finally` of it runs then, and it may be run again, so it must change nothing that is kept.
 */
export function withinTime<T>(limit: number, work: () => T): { value: T } | undefined {
  context ??= createContext({});
  script ??= new Script('work()');
  for (let timeout = Math.ceil(limit); ; timeout *= 2) {
    const before = process.cpuUsage();
    try {
      context.work = work;
      return { value: script.runInContext(context, { timeout }) as T };
    } catch (error) {
      if ((error as { code?: unknown }).code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw error;
      // The timeout is by the clock, and time in which the process was starved or frozen is not the work's fault.
      const { user, system } = process.cpuUsage(before);
      if ((user + system) / 1000 >= limit / 2) return undefined;
    } finally {
      context.work = undefined;
    }
  }
}
