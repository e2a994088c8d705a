import { createHash } from 'node:crypto';
import { invalid } from '../../core/arguments.js';
import { quoted, SpoolgcError } from '../../core/errors.js';
import * as column from '../../db/columns.js';
import type { CallTarget, Parameter } from '../../db/procedures.js';
import { raw, sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { mysqlDriver } from './driver.js';
import { errnoOf } from './errors.js';

// MySQL's stored routines: the two that send, and those that call a registered procedure as another user.

const TEXT = 'LONGTEXT CHARACTER SET utf8mb4';

// They run as their caller, so that they do not depend on a user whom a restored database may lack.
const SENDING_ROUTINES = [
  `spoolgc_publish(topic_name ${TEXT}, message_body LONGBLOB) MODIFIES SQL DATA SQL SECURITY INVOKER
     INSERT INTO spoolgc_inbox (topic, body) VALUES (topic_name, message_body)`,
  `spoolgc_call(call_name ${TEXT}, json_arguments ${TEXT}) MODIFIES SQL DATA SQL SECURITY INVOKER
     INSERT INTO spoolgc_inbox (topic, body) VALUES (CONCAT('call:', call_name), json_arguments)`,
];

/** ER_SP_ALREADY_EXISTS and ER_TRG_ALREADY_EXISTS. */
const ALREADY_EXISTS: readonly unknown[] = [1304, 1359];

/** Creates a procedure or a trigger on MySQL, which has IF NOT EXISTS for them only from 8.0.29. */
export function* createUnlessPresent(tx: Transaction, statement: string): Steps<void> {
  try {
    yield* tx.change(raw(statement));
  } catch (error) {
    if (!ALREADY_EXISTS.includes(errnoOf(error))) throw error;
  }
}

const digest = (text: string) => createHash('sha256').update(text).digest('hex').slice(0, 16);

/** An activation that was stored without the name has one made from its own. */
export function wrapperOf(activation: string, { wrapper }: CallTarget): string {
  return wrapper ?? `spoolgc_as_${digest(activation)}`;
}

/** A routine cannot be replaced in one step. So a changed one gets a new name, and is made beside the one in use. */
export function nameWrapper(activation: string, { procedure, parameters, runAs }: CallTarget): string {
  return `spoolgc_as_${digest(JSON.stringify([activation, procedure, parameters, runAs]))}`;
}

/** `user@host`, or `user` for any host. */
function accountOf(runAs: string): string {
  const [, user, host = '%'] = /^([^@]+)(?:@([^@]+))?$/.exec(runAs) ?? [];
  if (user === undefined) throw invalid('runAs', runAs, 'user@host');
  return `${mysqlDriver().escapeId(user, true)}@${mysqlDriver().escapeId(host, true)}`;
}

/** ER_PASSWORD_NO_MATCH and ER_CANT_CREATE_USER_WITH_GRANT: the answers to a grant for a user that is not there. */
const NO_SUCH_USER: readonly unknown[] = [1133, 1410];

/** A routine with that user's rights lets the call share the daemon's transaction, and needs no password. */
export function* installWrapper(
  tx: Transaction,
  activation: string,
  definition: CallTarget,
  isMariaDb: boolean,
): Steps<void> {
  const { procedure = '', parameters = [], runAs } = definition;
  if (runAs === undefined) return;
  const wrapper = wrapperOf(activation, definition);
  const names = parameters.map((_, index) => `p${index}`);
  const declared = parameters.map(({ type }, index) => `p${index} ${type}`);
  yield* createUnlessPresent(
    tx,
    `CREATE DEFINER = ${accountOf(runAs)} PROCEDURE ${wrapper}(${declared.join(', ')})
       SQL SECURITY DEFINER CALL ${mysqlDriver().escapeId(procedure)}(${names.join(', ')})`,
  );
  // MariaDB would otherwise answer a mistyped user by creating one, with no password.
  const strictly = isMariaDb ? "SET STATEMENT sql_mode = 'NO_AUTO_CREATE_USER' FOR" : '';
  try {
    yield* tx.change(raw(`${strictly} GRANT EXECUTE ON PROCEDURE ${wrapper} TO ${accountOf(runAs)}`));
  } catch (error) {
    if (!NO_SUCH_USER.includes(errnoOf(error))) throw error;
    const hint = 'Write it as USER@HOST, as in CREATE USER. Without a host it means USER@%.';
    throw invalid('The user to call it as', runAs, 'one that exists', hint);
  }
}

/** `procedure` may be `database.name`. */
export function* readParameters(tx: Transaction, procedure: string): Steps<Parameter[]> {
  const [name = '', schema, ...more] = procedure.split('.').reverse();
  const utf8 = (text: string) => sql`CONVERT(${text} USING utf8mb4)`;
  const inSchema = schema === undefined ? sql`DATABASE()` : utf8(schema);
  const isIt = (schemaColumn: string) =>
    sql`CAST(${raw(schemaColumn)} AS BINARY) = CAST(${inSchema} AS BINARY) AND routine_type = 'PROCEDURE'
        AND CAST(LOWER(specific_name) AS BINARY) = CAST(LOWER(${utf8(name)}) AS BINARY)`;
  if (
    more.length > 0 ||
    !(yield* tx.row({}, sql`SELECT 1 FROM information_schema.routines WHERE ${isIt('routine_schema')}`))
  ) {
    throw new SpoolgcError(
      'UNDECLARED',
      `There is no procedure named ${quoted(procedure)} that this user can see.`,
      'Create it first.',
    );
  }
  const rows = yield* tx.rows(
    { name: column.text, mode: column.text, type: column.text, charset: column.optionalText },
    sql`SELECT parameter_name AS name, parameter_mode AS mode, dtd_identifier AS type, character_set_name AS charset
        FROM information_schema.parameters WHERE ${isIt('specific_schema')} ORDER BY ordinal_position`,
  );
  return rows.map(({ name: parameter, mode, type, charset }) => ({
    name: parameter,
    type: charset ? TEXT : type,
    isOutput: mode === 'OUT',
    ...(mode === 'INOUT' && { isBothWays: true }),
  }));
}

export function* installMissing(
  tx: Transaction,
  activations: ReadonlyMap<string, CallTarget>,
  isMariaDb: boolean,
): Steps<void> {
  // Even a CREATE that fails waits for every transaction that has called the routine, and holds up new ones.
  const rows = yield* tx.rows(
    { name: column.text },
    sql`SELECT routine_name AS name FROM information_schema.routines WHERE routine_schema = DATABASE()`,
  );
  const present = new Set(rows.map(({ name }) => name));
  for (const routine of SENDING_ROUTINES) {
    if (!present.has(routine.slice(0, routine.indexOf('('))))
      yield* createUnlessPresent(tx, `CREATE PROCEDURE ${routine}`);
  }
  for (const [name, target] of activations)
    if (!target.routine && !present.has(wrapperOf(name, target)))
      yield* installWrapper(tx, name, target, isMariaDb);
}
