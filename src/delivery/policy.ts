import { MINUTE, SECOND } from '../core/time.js';
import type { SubscriptionSettings } from '../store/settings.js';

export const DEFAULT_LEASE = 30 * SECOND;

/** The first retry comes after about 2 s, and the last at least 80 minutes after the first attempt. */
const DEFAULT_RETRY = { attempts: 16, delay: 2 * SECOND, maxDelay: 15 * MINUTE };

export function retryPolicy({ retry }: SubscriptionSettings): typeof DEFAULT_RETRY {
  const policy = { ...DEFAULT_RETRY, ...retry };
  return { ...policy, maxDelay: retry?.maxDelay ?? Math.max(policy.delay, policy.maxDelay) };
}
