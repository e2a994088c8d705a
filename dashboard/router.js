import { useEffect, useState } from './lib/hooks.js';

// A view's address is the fragment, such as #/holder?name=billing, so the page works under any path.

/** Set if this page is that of one store among many. */
export const STORE_NAME = /\/stores\/([^/]+)\/$/.exec(location.pathname)?.[1];

export function queryOf(params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value || value === 0));
  return query.size > 0 ? `?${query}` : '';
}

export const to = (view, params) => `#/${view}${queryOf(params)}`;

export const go = (view, params) => location.assign(to(view, params));

/** Leaves no step for Back, as when a search is refined letter by letter. */
export const amend = (view, params) => location.replace(to(view, params));

export function useRoute() {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener('hashchange', follow);
    follow();
  }, []);
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(hash);
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}
