import type { WriteOptions } from '../db/connection.js';
import { Context } from '../store/context.js';

export interface CancelOptions extends WriteOptions {
  subscription?: string;
}
export interface CancelResult {
  cancelled: number;
}

export function cancel(store: Context, _id: string, options: CancelOptions): Promise<CancelResult> {
  return Promise.reject(new Error(`cancel is not built yet: ${store.db.name} ${JSON.stringify(options)}`));
}
