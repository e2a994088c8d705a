import { readFileSync } from 'node:fs';

/** Not maxRSS, which a child inherits from the process that started it. */
export function peakMegabytes(pid = process.pid) {
  return (Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024) / 1e6;
}
