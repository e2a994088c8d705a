import { checkCount, checkFields, checkName, invalid, optional } from '../core/arguments.js';
import { sumOf } from '../core/collections.js';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { SECOND } from '../core/time.js';
import type { Duration } from '../core/units.js';
import type { Database } from '../db/database.js';
import { onConflictKeep } from '../db/dialect.js';
import { raw, sql } from '../db/sql.js';
import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { inBatches } from '../delivery/in-batches.js';
import { subscribe, type RetryOptions } from '../delivery/subscribe.js';
import { define, findDefinition, undefine, type Definitions } from '../store/catalogue.js';
import type { Context } from '../store/context.js';
import { holdersNamed, subscriptionNamed, updateHolder, type Holder } from '../store/holders.js';
import { joinLines, SEQUENCE } from '../store/lines.js';
import { updateReferences } from '../store/references.js';
import { CALL_TOPIC } from './calls.js';
import { dropWrapper, installWrapper, readParameters, tryWrapper } from './routines.js';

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

async function targetOf(db: Database, name: string, { procedure, statement, runAs }: ActivateOptions) {
  if (db.engine === 'sqlite') {
    if ((procedure ?? runAs) !== undefined)
      throw invalid(
        'On SQLite, the target',
        procedure ?? runAs,
        'a statement: it has no procedures and no users',
      );
    return { statement: await checkStatement(db, statement) };
  }
  if (statement !== undefined) throw invalid('On MySQL, the target', statement, 'a stored procedure');
  const checked = checkName(procedure ?? name, 'procedure');
  return {
    procedure: checked,
    parameters: await db.read((tx) => readParameters(tx, checked)),
    runAs: optional(runAs, 'runAs', checkName),
  };
}

/** Puts a backlog that was published before the activation in line, ahead of all that comes later. */
async function lineUpBacklog(store: Context, holderId: number): Promise<void> {
  const lined: number[] = [];
  const unordered = {
    holderId,
    state: 'queued',
    only: sql`t.ordering_key IS NULL AND t.lease_token = 0`,
  } as const;
  await inBatches(
    store,
    {},
    function* () {
      return [unordered];
    },
    function* (tx, locked) {
      const waiting = locked.filter(
        (one) => one.state === 'queued' && one.ordering_key === undefined && one.lease_token === 0,
      );
      waiting.sort((a, b) => a.available_at - b.available_at || (a.message_id < b.message_id ? -1 : 1));
      const first = sumOf(lined, (count) => count) + 1;
      const places = waiting.map((one, index) => ({
        ...one,
        state: 'parked',
        ordering_key: SEQUENCE,
        line_position: first + index,
      }));
      for (const { message_id, line_position } of places) {
        yield* updateReferences(
          tx,
          holderId,
          [message_id],
          sql`state = 'parked', ordering_key = ${SEQUENCE}, line_position = ${line_position}`,
        );
      }
      yield* joinLines(tx, places);
      // A batch that runs again only leaves a gap in the positions.
      lined.push(places.length);
    },
  );
}

/** Such a backlog stands in the lines of its keys, where the one line of a sequence would overtake it. */
function* refuseKeyedBacklog(tx: Transaction, { id, name }: Holder): Work<void> {
  const keyed = sql`SELECT 1 FROM spoolgc_order_lines WHERE holder_id = ${id} AND ordering_key <> ${SEQUENCE} LIMIT 1`;
  if (!(yield* tx.row({}, keyed))) return;
  throw new SpoolgcError(
    'SUBSCRIPTION_CONFLICT',
    `Subscription ${quoted(name)} has a backlog with ordering keys, which a single sequence would put out of order.`,
    'Activate it with maxReaders: 2 (--max-readers 2) or more, which keeps the order of each key, at least until it is empty.',
  );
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
  const definition = {
    ...(await targetOf(db, name, options)),
    maxReaders: checkCount(options.maxReaders ?? 1, 'maxReaders', MOST_READERS),
  };

  const existing = (await db.read((tx) => holdersNamed(tx, name))).find(
    ({ kind }) => kind === 'subscription',
  );
  const { settings = { lease: 5 * SECOND }, topic = CALL_TOPIC + name } = existing ?? {};
  // A service's messages are in line already, one line for each conversation.
  const inSequence = definition.maxReaders === 1 && !topic.startsWith('service:');
  if (inSequence && existing && !existing.in_sequence)
    await db.read((tx) => refuseKeyedBacklog(tx, existing));
  const earlier = await db.read((tx) => findDefinition(tx, 'activation', name));
  const changesWrapper =
    db.engine === 'mysql' &&
    (earlier?.runAs ?? options.runAs) !== undefined &&
    JSON.stringify(earlier) !== JSON.stringify(definition);
  // Whatever can be refused comes before the wrapper is replaced, since the running activation calls it.
  if (changesWrapper) await tryWrapper(db, name, definition);
  await subscribe(store, name, {
    ...settings,
    topic,
    retry: retry ?? settings.retry,
    lease: lease ?? settings.lease,
    update: true,
  });
  if (changesWrapper) {
    await db.autocommit(function* (tx) {
      yield* dropWrapper(tx, name);
      yield* installWrapper(tx, name, definition);
    });
  }

  const holderId = await store.reroute({}, (tx) => setSequence(tx, name, inSequence));
  if (inSequence) await lineUpBacklog(store, holderId);
  await db.transaction(function* (tx) {
    const slots = Array.from({ length: definition.maxReaders }, (_, slot) => [name, slot]);
    const present = yield* tx.rows({}, sql`SELECT 1 FROM spoolgc_reader_slots WHERE activation = ${name}`);
    // Those that exist are left alone, since a running call has its own locked.
    yield* tx.insert(
      'spoolgc_reader_slots (activation, slot)',
      slots.slice(present.length),
      onConflictKeep('slot'),
    );
    yield* define(tx, 'activation', name, definition);
  });
  return { name, topic, ...definition };
}

function* setSequence(tx: Transaction, name: string, inSequence: boolean): Work<number> {
  const { id } = yield* subscriptionNamed(tx, name);
  yield* updateHolder(tx, id, sql`in_sequence = ${Number(inSequence)}`);
  return id;
}

/** The subscription stays, with its messages. Whether there was such an activation. */
export async function deactivate(store: Context, name: string): Promise<boolean> {
  const { db } = store;
  const definition = await db.read((tx) => findDefinition(tx, 'activation', name));
  await store.reroute({}, function* (tx) {
    yield* undefine(tx, 'activation', name);
    for (const { id, in_sequence } of yield* holdersNamed(tx, name))
      if (in_sequence) yield* updateHolder(tx, id, sql`in_sequence = 0`);
  });
  if (definition?.runAs !== undefined && db.engine === 'mysql')
    await db.autocommit((tx) => dropWrapper(tx, name));
  return definition !== undefined;
}
