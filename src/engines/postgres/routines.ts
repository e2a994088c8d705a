import { invalid } from '../../core/arguments.js';
import { quoted, SpoolgcError } from '../../core/errors.js';
import * as column from '../../db/columns.js';
import type { CallTarget, Parameter } from '../../db/procedures.js';
import { sql } from '../../db/sql.js';
import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import type { ServerDatabase } from './server.js';

// Finds an application's function or procedure in the catalogue, and checks that it can be called.

const QUALIFIED_NAME = /^(?:("(?:[^"]|"")+"|[^".]+)\.)?("(?:[^"]|"")+"|[^".]+)$/;

/** As it is written, and as SQL would read it. */
function spellingsOf(name: string): [string, string] {
  if (!name.startsWith('"')) return [name, name.replace(/[A-Z]/g, (letter) => letter.toLowerCase())];
  const unquoted = name.slice(1, -1).replaceAll('""', '"');
  return [unquoted, unquoted];
}

const ROUTINE = {
  oid: column.int,
  /** Its schema's place on the search path. */
  place: column.int,
  name: column.text,
  signature: column.text,
  kind: column.text,
  is_trigger: column.flag,
  defaults: column.int,
};
type Routine = column.Row<typeof ROUTINE>;

/** Without a schema, it is in the first that has the name: those of the search path, and then the store's. */
function* findRoutine(tx: Transaction, procedure: string, storeSchema: string): Steps<Routine> {
  const [, schema, name] = QUALIFIED_NAME.exec(procedure) ?? [];
  if (name === undefined) throw invalid('procedure', procedure, 'NAME or SCHEMA.NAME');
  const [written, folded] = spellingsOf(name);
  const [one, other] = spellingsOf(schema ?? '');
  const place =
    schema === undefined
      ? sql`array_position(current_schemas(false) || ${storeSchema}::name, n.nspname)`
      : sql`CASE WHEN n.nspname IN (${one}::name, ${other}::name) THEN 1 END`;
  const found = yield* tx.rows(
    ROUTINE,
    sql`SELECT p.oid, ${place} AS place, format('%I.%I', n.nspname, p.proname) AS name, p.prokind AS kind,
          format('%I.%I(%s)', n.nspname, p.proname, oidvectortypes(p.proargtypes)) AS signature,
          (p.prorettype IN ('trigger'::regtype, 'event_trigger'::regtype))::integer AS is_trigger, p.pronargdefaults AS defaults
        FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
        WHERE p.proname IN (${written}::name, ${folded}::name) AND ${place} IS NOT NULL ORDER BY place, signature`,
  );
  const [routine] = found;
  if (!routine)
    throw new SpoolgcError(
      'UNDECLARED',
      `There is no function or procedure named ${quoted(procedure)}.`,
      'Create it first. If it is not on the search path, write SCHEMA.NAME.',
    );
  const rivals = found.filter((candidate) => candidate.place === routine.place);
  if (rivals.length > 1)
    throw new SpoolgcError(
      'INVALID_ARGUMENT',
      `The name ${quoted(procedure)} is overloaded: ${rivals.map(({ signature }) => signature).join(', ')}.`,
      'A message cannot choose among them. Activate one that has a name of its own.',
    );
  if (routine.is_trigger || !['f', 'p'].includes(routine.kind))
    throw invalid(
      'procedure',
      procedure,
      'a procedure or a plain function, as opposed to a trigger function or an aggregate',
    );
  return routine;
}

/** Those that a call has to mention: a function's OUT parameters are only its result. */
function* readParameters(tx: Transaction, routine: Routine): Steps<Parameter[]> {
  // A domain has the category and the output function of its base type.
  const rows = yield* tx.rows(
    {
      name: column.text,
      mode: column.text,
      type: column.text,
      is_pseudo: column.flag,
      form: column.oneOf<NonNullable<Parameter['form']>>(),
    },
    sql`SELECT COALESCE(NULLIF(p.proargnames[a.place], ''), '$' || a.place) AS name, COALESCE(p.proargmodes[a.place], 'i') AS mode,
          format('%I.%I', n.nspname, t.typname) AS type, (t.typtype = 'p')::integer AS is_pseudo,
          CASE WHEN t.typoutput = 'byteaout'::regproc THEN 'bytes'
               WHEN t.typoutput IN ('json_out'::regproc, 'jsonb_out'::regproc) THEN 'json'
               WHEN t.typcategory IN ('A', 'C') THEN 'structure'
               WHEN t.typcategory = 'N' THEN 'number'
               WHEN t.typcategory = 'S' THEN 'text' ELSE 'other' END AS form
        FROM pg_proc p CROSS JOIN unnest(COALESCE(p.proallargtypes, p.proargtypes::oid[])) WITH ORDINALITY a (type, place)
          JOIN pg_type t ON t.oid = a.type JOIN pg_namespace n ON n.oid = t.typnamespace
        WHERE p.oid = ${routine.oid}::oid ORDER BY a.place`,
  );
  const inputs = rows.filter(({ mode }) => mode !== 'o' && mode !== 't');
  const vague = inputs.find(({ is_pseudo }) => is_pseudo);
  if (vague)
    throw invalid(`The type of the parameter ${quoted(vague.name)}`, vague.type, 'one that a value can have');
  const defaulted = inputs.slice(inputs.length - routine.defaults);
  return (routine.kind === 'p' ? rows : inputs).map((row) => ({
    name: row.name,
    type: row.type,
    form: row.form,
    isOutput: row.mode === 'o',
    ...(row.mode === 'v' && { isVariadic: true }),
    ...(defaulted.includes(row) && { hasDefault: true }),
  }));
}

/** From this version on, a member of a role may lack the right to become it. */
const HAS_SET_OPTION = 160_000;

function* checkRole(tx: Transaction, role: string, routine: Routine, version: number): Steps<void> {
  const found = yield* tx.row(
    { role: column.text, login: column.text, may_become: column.flag, may_call: column.flag },
    sql`SELECT quote_ident(r.rolname) AS role, quote_ident(session_user) AS login,
          pg_has_role(session_user, r.oid, ${version < HAS_SET_OPTION ? 'MEMBER' : 'SET'})::integer AS may_become,
          (has_function_privilege(r.oid, p.oid, 'EXECUTE') AND has_schema_privilege(r.oid, p.pronamespace, 'USAGE'))::integer AS may_call
        FROM pg_roles r, pg_proc p WHERE r.rolname = ${role} AND p.oid = ${routine.oid}::oid`,
  );
  if (!found)
    throw invalid(
      'The role to call it as',
      role,
      'one that exists',
      'Write it as pg_roles has it, without quotes.',
    );
  if (!found.may_become)
    throw new SpoolgcError(
      'ACCESS_DENIED',
      `The user ${found.login} may not act as the role ${found.role}.`,
      `Run GRANT ${found.role} TO ${found.login}, and the same for the daemon's user.`,
    );
  if (!found.may_call)
    throw new SpoolgcError(
      'ACCESS_DENIED',
      `The role ${found.role} may not call ${routine.signature}.`,
      'Grant it EXECUTE on that, and USAGE on its schema.',
    );
}

export function* readTarget(
  tx: Transaction,
  { renderer, server }: ServerDatabase,
  procedure: string,
  runAs: string | undefined,
): Steps<CallTarget> {
  const routine = yield* findRoutine(tx, procedure, renderer.schema);
  const parameters = yield* readParameters(tx, routine);
  if (runAs !== undefined) yield* checkRole(tx, runAs, routine, server.version);
  return { procedure, routine: { name: routine.name, isFunction: routine.kind === 'f' }, parameters, runAs };
}
