import { readFileSync } from 'node:fs';

/** Not maxRSS, which a child inherits from the process that started it. */
export function peakMegabytes() {
  return (Number(/VmHWM:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1]) * 1024) / 1e6;
}
