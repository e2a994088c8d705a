import type { IncomingMessage } from 'node:http';
import { quoted } from '../core/errors.js';
import { ApiError } from './api/errors.js';
import type { ServeOptions, Site } from './server.js';

function decoded(name: string): string {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

function missing(name: string): Site {
  return {
    routes: new Map(),
    store() {
      throw new ApiError('NOT_FOUND', `There is no store named ${quoted(name)}.`, 'Check the path.');
    },
  };
}

/** Tells which site a request is for. All sites have the same paths, once `/stores/NAME` is taken off. */
export class Sites {
  readonly #chosen = new WeakMap<IncomingMessage, Site>();

  constructor(private readonly options: ServeOptions) {}

  get all(): Site[] {
    return [this.options.root, ...(this.options.stores?.values() ?? [])];
  }

  /** Returns the request's URL within its site. */
  enter(request: IncomingMessage): string {
    const url = request.url ?? '/';
    const [, name, rest] = /^\/stores\/([^/?]+)(\/.*)$/s.exec(url) ?? [];
    if (!this.options.stores || name === undefined || rest === undefined) return url;
    this.#chosen.set(request, this.options.stores.get(decoded(name)) ?? missing(decoded(name)));
    return rest;
  }

  of(request: IncomingMessage): Site {
    return this.#chosen.get(request) ?? this.options.root;
  }

  /** Where to send a request for a store's page that lacks the last slash. Relative, for a proxy's sake. */
  redirectFor(path: string): string | undefined {
    const name = decoded(/^\/stores\/([^/]+)$/.exec(path)?.[1] ?? '');
    return this.options.stores?.has(name) ? `./${encodeURIComponent(name)}/` : undefined;
  }
}
