import { read } from './api.js';
import { Page } from './html.js';
import { useContext, useEffect, useState } from './lib/hooks.js';
import { queryOf } from './router.js';

export const REFRESH_EVERY = 2_000;
/** New figures wait this long for someone who has selected text, since changing that text would deselect it. */
const LONGEST_HOLD = 30_000;

export const isSelecting = () => !document.getSelection().isCollapsed;

/**
 * Reads `path` now, whenever `trigger` changes, and `every` so many milliseconds if that is given. After a
 * failure, `data` is the last that was read, and `at` says when.
 */
export function usePolled(path, every, trigger) {
  const [state, setState] = useState({});
  useEffect(() => {
    let [isOver, timer, shownAt] = [false, undefined, -Infinity];
    async function poll() {
      const began = Date.now();
      const next = await read(path).then(
        (data) => ({ data, at: Date.now() }),
        (error) => ({ error }),
      );
      if (isOver) return;
      const isHeld = next.data && isSelecting() && Date.now() - shownAt < LONGEST_HOLD;
      if (!isHeld) shownAt = next.data ? Date.now() : -Infinity;
      const news = isHeld ? {} : next;
      setState((old) => ({
        ...(old.path === path && old),
        error: undefined,
        ...news,
        path,
        heardAt: Date.now(),
      }));
      // The browser would ask for the password again each time.
      if (next.error?.status === 401) return;
      // A read that is slow for the database is asked for less often.
      if (every) timer = setTimeout(poll, next.error ? every : Math.max(every, 3 * (Date.now() - began)));
    }
    poll();
    return () => {
      isOver = true;
      clearTimeout(timer);
    };
  }, [path, every, trigger]);
  return { ...state, isLoading: state.path !== path };
}

/** A view's data, which is read again after each action. A search has no `every`, and is repeated by `refresh`. */
export function useRead(name, params, every) {
  const [refreshes, setRefreshes] = useState(0);
  const trigger = useContext(Page).changes + refreshes;
  const state = usePolled(`api/${name}${queryOf(params)}`, every, trigger);
  return { ...state, refresh: every ? undefined : () => setRefreshes(refreshes + 1) };
}
