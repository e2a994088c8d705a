import { checkCount, checkFields, checkName } from '../core/arguments.js';
import { SECOND } from '../core/time.js';
import type { Duration } from '../core/units.js';
import type { Database } from '../db/database.js';
import { findSubscription, type RetryOptions, subscribe } from '../delivery/subscribe.js';
import type { Context } from '../store/context.js';
import { literalTopic } from '../store/topic-patterns.js';
import { CALL_TOPIC } from './calls.js';
import { define, type Definitions, findDefinition, readCatalogue, undefine } from './catalogue.js';
import { serviceTopic } from './dialog.js';
import { setSequence } from './sequence.js';

export interface ActivateOptions {
  /** The stored procedure, or on PostgreSQL also a function. By default it has the activation's name. */
  procedure?: string;
  /** On SQLite: one INSERT, UPDATE or DELETE, with named parameters. */
  statement?: string;
  /** The most calls at once, across all daemons. At 1, the default, they are strictly in sequence. */
  maxReaders?: number;
  /** Call it with the rights of this PostgreSQL role, or of this MySQL `user@host`. */
  runAs?: string;
  retry?: RetryOptions;
  /** How long after a daemon dies its call is made again. 5 s by default for a new subscription. */
  lease?: Duration;
}

export type Activation = Omit<Definitions['activation'], 'wrapper'> & {
  name: string;
  topic: string | string[];
};

const MOST_READERS = 100;

/** What is left out stays as the subscription has it. */
function changedRetry(current: RetryOptions | undefined, changes: RetryOptions): RetryOptions {
  const {
    attempts = current?.attempts,
    delay = current?.delay,
    maxDelay = current?.maxDelay,
  } = checkFields(changes, 'retry', ['attempts', 'delay', 'maxDelay']);
  return { attempts, delay, maxDelay };
}

/** Binds a subscription to a procedure or a statement. Without one of that name, it makes one for `spoolgc_call`. */
export async function activate(
  store: Context,
  activation: string,
  options: ActivateOptions,
): Promise<Activation> {
  const { db } = store;
  const name = checkName(activation, "The activation's name");
  const { retry, lease } = checkFields(options, 'The options', [
    'procedure',
    'statement',
    'maxReaders',
    'runAs',
    'retry',
    'lease',
  ]);
  const earlier = await db.read((tx) => findDefinition(tx, 'activation', name));
  const maxReaders = checkCount(options.maxReaders ?? earlier?.maxReaders ?? 1, 'maxReaders', MOST_READERS);
  const existing = await findSubscription(store, name);
  const { settings = { lease: 5 * SECOND }, topic = literalTopic(CALL_TOPIC + name) } = existing ?? {};

  const prepared = await db.procedures.prepare(name, options, earlier);
  const definition = { ...prepared.target, maxReaders };
  try {
    await subscribe(store, name, {
      ...settings,
      topic,
      retry: retry === undefined ? settings.retry : changedRetry(settings.retry, retry),
      lease: lease ?? settings.lease,
      update: true,
    });
    // A service's messages are ordered already, in one queue for each conversation.
    const isService = [topic].flat().every((one) => one.startsWith(serviceTopic('')));
    await setSequence(store, name, definition.maxReaders === 1 && !isService);
  } catch (error) {
    await prepared.undo();
    throw error;
  }
  await db.transaction((tx) => define(tx, 'activation', name, definition));
  await prepared.dropEarlier();
  delete definition.wrapper;
  return { name, topic, ...definition };
}

/** The subscription stays, with its messages. Whether there was such an activation. */
export async function deactivate(store: Context, name: string): Promise<boolean> {
  const { db } = store;
  const definition = await db.read((tx) => findDefinition(tx, 'activation', name));
  await setSequence(store, name, false);
  await db.transaction((tx) => undefine(tx, 'activation', name));
  if (definition) await db.procedures.drop(name, definition);
  return definition !== undefined;
}

/** Installs whichever routines are missing, and has the daemons look at the inbox often. */
export async function enable(db: Database): Promise<void> {
  const entries = await db.read((tx) => readCatalogue(tx));
  const activations = entries.flatMap((entry) =>
    entry.kind === 'activation' ? [[entry.name, entry.definition] as const] : [],
  );
  await db.procedures.install(new Map(activations));
  await db.transaction((tx) => define(tx, 'switch', 'enabled', {}));
}
