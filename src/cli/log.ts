import type { Logger } from 'pino';
import libraries from '../core/libraries.cjs';
import { logLine } from './terminal.js';

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

function writeReadably(line: string): void {
  const { time, level, msg, ...fields } = JSON.parse(line) as Record<string, unknown>;
  const details = Object.entries(fields).map(([name, value]) => ` ${name}=${JSON.stringify(value)}`);
  logLine(`${String(time)} ${String(level).padEnd(5)} ${String(msg)}${details.join('')}`);
}

function writeEscaped(line: string): void {
  logLine(line.trimEnd());
}

/** JSON lines on stderr, or plain lines on a terminal. Written at once, so that a signal loses none. */
export function createLogger(level: LogLevel, alwaysJson: boolean): Logger {
  const pino = libraries.pino();
  const options = {
    level,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label: string) => ({ level: label }) },
  };
  if (!process.stderr.isTTY) return pino(options, pino.destination({ dest: 2, sync: true }));
  return alwaysJson
    ? pino(options, { write: writeEscaped })
    : pino({ ...options, base: null }, { write: writeReadably });
}
