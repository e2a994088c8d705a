import { quoted } from '../../core/errors.js';
import { usageError } from '../errors.js';

/**
 * This process's environment without what would let a program act as spoolgc, unless `passed` names it.
 * `store.name` is the address without its password.
 */
export function inheritedEnvironment(
  store: { address: string; name: string },
  passed: readonly string[],
): NodeJS.ProcessEnv {
  const own: NodeJS.ProcessEnv = { ...process.env, SPOOLGC_STORE: store.address };
  const unset = passed.find((name) => own[name] === undefined);
  if (unset !== undefined) throw usageError(`--pass-env names ${quoted(unset)}, which is not set.`);
  const isSecret = (name: string) => name.startsWith('SPOOLGC_') || name === 'PGPASSWORD';
  const kept = Object.entries(own).filter(([name]) => !isSecret(name) || passed.includes(name));
  // With no address at all, a `spoolgc` that the program runs would turn to ./spoolgc.db.
  return { SPOOLGC_STORE: store.name, ...Object.fromEntries(kept) };
}
