import { daemon } from './daemon.js';
import { hold } from './hold.js';
import { init } from './init.js';
import { publish } from './publish.js';
import { purge } from './purge.js';
import { receive } from './receive.js';
import { release } from './release.js';
import { report } from './report.js';
import { run } from './run.js';
import { subscribe } from './subscribe.js';
import { unsubscribe } from './unsubscribe.js';

/** In the order of `--help`. */
export const COMMANDS = [
  init,
  subscribe,
  unsubscribe,
  publish,
  receive,
  hold,
  release,
  purge,
  daemon,
  run,
  report,
];
