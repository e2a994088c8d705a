import { setTimeout as sleep } from 'node:timers/promises';
import type { Proxy } from '../support/proxy.js';
import type { Fault } from './stages.js';

/** `killSession` has the server end one of the actors' connections. */
export function networkFaults(proxies: Proxy[], killSession: Fault['cause']): Record<string, Fault> {
  return {
    'connections cut': { weight: 12, cause: async (random) => random.oneOf(proxies).cut() },
    'connection killed by the server': { weight: 15, cause: killSession },
    'reply to a COMMIT dropped': {
      weight: 25,
      cause: (random) => Promise.race([random.oneOf(proxies).dropNextCommitReply(), sleep(2_000, false)]),
    },
    'network silent': {
      weight: 6,
      async cause(random) {
        const proxy = random.oneOf(proxies);
        proxy.freeze();
        await sleep(random.below(600));
        proxy.thaw();
      },
    },
  };
}
