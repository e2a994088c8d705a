import { Context } from '../store/context.js';

export interface ReplayOptions {
  force?: boolean;
}
export interface ReplayResult {
  replayed: number;
}

export function replayStored(store: Context, _name: string, options: ReplayOptions): Promise<ReplayResult> {
  return Promise.reject(
    new Error(`replayStored is not built yet: ${store.db.name} ${JSON.stringify(options)}`),
  );
}
