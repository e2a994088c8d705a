import type { Store } from '../open-store.js';
import { checkApiTokens, type ApiToken, type Endpoint } from './access.js';
import type { HttpLimits } from './limits.js';
import type { HttpRoute } from './routes.js';

/** What is served at one place: the root, or `/stores/NAME/`. */
export interface Site {
  /** By path. It is read at each request. */
  readonly routes: ReadonlyMap<string, HttpRoute>;
  /** For the API. It throws while the store is not open. */
  readonly store?: () => Store;
  /** They count here only, beside the server's. */
  readonly apiTokens?: readonly ApiToken[] | undefined;
}

export interface ServeOptions {
  /** The read-only token, for the dashboard and the metrics. */
  readonly token?: string | undefined;
  readonly apiTokens?: readonly ApiToken[] | undefined;
  readonly logger?: { error(fields: object, text: string): void };
  readonly root: Site;
  readonly stores?: ReadonlyMap<string, Site>;
  readonly limits?: Partial<HttpLimits>;
}

export interface HttpServer {
  readonly url: string;
  /** Ends the polls, and gives running requests a moment to finish. The stores must stay open until then. */
  close(): Promise<void>;
}

export async function serve(endpoint: Endpoint, options: ServeOptions): Promise<HttpServer> {
  for (const { apiTokens } of [options, options.root, ...(options.stores?.values() ?? [])])
    checkApiTokens(apiTokens, options.token);
  // A program that never listens does not load Fastify.
  const { startServer } = await import('./app.js');
  return startServer(endpoint, options);
}
