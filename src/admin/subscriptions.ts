import { Context } from '../store/context.js';
import { readSubscriptions } from '../store/holder-lists.js';

export interface SubscriptionInfo {
  name: string;
}

export function listSubscriptions(store: Context): Promise<SubscriptionInfo[]> {
  return store.db.read((tx) => readSubscriptions(tx));
}
