import { Context } from '../store/context.js';

export interface RefcountsOptions {
  limit?: number;
}
export interface Refcounts {
  rows: object[];
}

export function refcounts(store: Context, options: RefcountsOptions): Promise<Refcounts> {
  return Promise.reject(new Error(`refcounts is not built yet: ${store.db.name} ${JSON.stringify(options)}`));
}
