import { checkCount, checkFields, checkName, invalid, optional } from '../core/arguments.js';
import { messageOf, SpoolgcError } from '../core/errors.js';
import { SECOND } from '../core/time.js';
import type { Duration } from '../core/units.js';
import type { Database } from '../db/database.js';
import { onConflictKeep } from '../db/dialect.js';
import { raw, sql } from '../db/sql.js';
import { subscribe, type RetryOptions } from '../delivery/subscribe.js';
import { define, findDefinition, undefine, type Definitions } from '../store/catalogue.js';
import type { Context } from '../store/context.js';
import { holdersNamed } from '../store/holders.js';
import { CALL_TOPIC } from './calls.js';
import { serviceTopic } from './dialog.js';
import { dropWrapper, installWrapper, nameWrapper, readParameters, type Wrapped } from './routines.js';
import { setSequence } from './sequence.js';

export interface ActivateOptions {
  /** On MySQL: the stored procedure. By default it has the activation's name. */
  procedure?: string;
  /** On SQLite: one INSERT, UPDATE or DELETE, with named parameters. */
  statement?: string;
  /** The most calls at once, across all daemons. At 1, the default, they are strictly in sequence. */
  maxReaders?: number;
  /** On MySQL: call it with the rights of this `user@host`. */
  runAs?: string;
  retry?: RetryOptions;
  /** How long after a daemon dies its call is made again. 5 s by default for a new subscription. */
  lease?: Duration;
}

export type Activation = Definitions['activation'] & { name: string; topic: string };

const MOST_READERS = 100;

async function checkStatement(db: Database, statement: unknown): Promise<string> {
  if (
    typeof statement !== 'string' ||
    !/^(\s|--.*\n|\/\*[^]*?\*\/)*(INSERT|REPLACE|UPDATE|DELETE|WITH)\b/i.test(statement)
  ) {
    throw invalid('On SQLite, statement', statement, 'one INSERT, UPDATE or DELETE');
  }
  await db
    .read((tx) => tx.rows({}, raw(`EXPLAIN ${statement}`)))
    .catch((error: unknown) => {
      // It compiled, and only lacks its values.
      if (/Missing named parameter|Too few parameter/.test(messageOf(error))) return;
      throw new SpoolgcError(
        'INVALID_ARGUMENT',
        `The statement does not compile: ${messageOf((error as Error).cause ?? error)}.`,
        'Correct it.',
      );
    });
  return statement;
}

async function targetOf(
  db: Database,
  name: string,
  { procedure, statement, runAs }: ActivateOptions,
  earlier: Definitions['activation'] | undefined,
) {
  if (db.engine === 'sqlite') {
    if ((procedure ?? runAs) !== undefined)
      throw invalid(
        'On SQLite, the target',
        procedure ?? runAs,
        'a statement: it has no procedures and no users',
      );
    return { statement: await checkStatement(db, statement ?? earlier?.statement) };
  }
  if (statement !== undefined) throw invalid('On MySQL, the target', statement, 'a stored procedure');
  const checked = checkName(procedure ?? earlier?.procedure ?? name, 'procedure');
  return {
    procedure: checked,
    parameters: await db.read((tx) => readParameters(tx, checked)),
    runAs: optional(runAs, 'runAs', checkName) ?? earlier?.runAs,
  };
}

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
  // What is left out stays, or a procedure would silently pass from its user's rights to the daemon's.
  const earlier: Wrapped | undefined = await db.read((tx) => findDefinition(tx, 'activation', name));
  const definition = {
    ...(await targetOf(db, name, options, earlier)),
    maxReaders: checkCount(options.maxReaders ?? earlier?.maxReaders ?? 1, 'maxReaders', MOST_READERS),
  };

  const existing = (await db.read((tx) => holdersNamed(tx, name))).find(
    ({ kind }) => kind === 'subscription',
  );
  const { settings = { lease: 5 * SECOND }, topic = CALL_TOPIC + name } = existing ?? {};

  const wrapper = definition.runAs === undefined ? undefined : nameWrapper(name, definition);
  const changesWrapper = wrapper !== undefined && wrapper !== (earlier && nameWrapper(name, earlier));
  const stored: Wrapped = { ...definition, wrapper: changesWrapper ? wrapper : earlier?.wrapper };
  try {
    if (changesWrapper) await db.autocommit((tx) => installWrapper(tx, name, stored));
    await subscribe(store, name, {
      ...settings,
      topic,
      retry: retry === undefined ? settings.retry : changedRetry(settings.retry, retry),
      lease: lease ?? settings.lease,
      update: true,
    });
    // A service's messages are in line already, one line for each conversation.
    await setSequence(store, name, definition.maxReaders === 1 && !topic.startsWith(serviceTopic('')));
  } catch (error) {
    // Nothing calls it yet, so one that is left does no harm.
    if (changesWrapper) await dropWrapper(db, name, stored).catch(() => undefined);
    throw error;
  }
  await db.transaction(function* (tx) {
    const slots = Array.from({ length: definition.maxReaders }, (_, slot) => [name, slot]);
    const present = yield* tx.rows({}, sql`SELECT 1 FROM spoolgc_reader_slots WHERE activation = ${name}`);
    // Those that exist are left alone, since a running call has its own locked.
    yield* tx.insert(
      'spoolgc_reader_slots (activation, slot)',
      slots.slice(present.length),
      onConflictKeep('slot'),
    );
    yield* define(tx, 'activation', name, stored);
  });
  if (changesWrapper && earlier) await dropWrapper(db, name, earlier);
  return { name, topic, ...definition };
}

/** The subscription stays, with its messages. Whether there was such an activation. */
export async function deactivate(store: Context, name: string): Promise<boolean> {
  const { db } = store;
  const definition = await db.read((tx) => findDefinition(tx, 'activation', name));
  await setSequence(store, name, false);
  await db.transaction((tx) => undefine(tx, 'activation', name));
  if (definition) await dropWrapper(db, name, definition);
  return definition !== undefined;
}
