import { isPlainObject } from '../../core/arguments.js';
import { quoted } from '../../core/errors.js';
import { APPLICATORS, BY_NAME, draftNamed, keywordsOf, LATEST, type Schema } from './drafts.js';
import { References, type ResolveUri } from './references.js';

// Ajv is fast and compiles without a pause, but takes one draft at a time and misreads dynamic references and
// nested addresses. So it is given 2020-12 in parts that refer to each other by plain names.

export interface Part {
  /** What a `$ref` calls it. */
  readonly name: string;
  /** What the schema's author calls it. */
  readonly label: string;
  readonly schema: unknown;
}

/** The outermost dynamic anchor of each name on the way to a schema. A part is made for each scope that it is met in. */
type Scope = ReadonlyMap<string, Schema>;

/** The parts that a schema applies to the very value that it is given. */
function appliedInPlace(schema: unknown): unknown[] {
  if (Array.isArray(schema)) return schema.flatMap(appliedInPlace);
  if (!isPlainObject(schema)) return [];
  const inner = ['allOf', 'anyOf', 'oneOf', 'not', 'if', 'then', 'else'].map((keyword) => schema[keyword]);
  return [schema.$ref, ...appliedInPlace(inner)];
}

function checkForLoops(parts: readonly Part[]): void {
  const byName = new Map<unknown, Part>(parts.map((part) => [part.name, part]));
  const states = new Map<Part, 'entered' | 'left'>();
  const visit = (part: Part | undefined): void => {
    if (!part || states.get(part) === 'left') return;
    if (states.has(part)) throw new Error(`${quoted(part.label)} refers to itself without end`);
    states.set(part, 'entered');
    for (const name of appliedInPlace(part.schema)) visit(byName.get(name));
    states.set(part, 'left');
  };
  parts.forEach(visit);
}

/** The first part is the whole. */
export function translate(root: unknown, resolveUri: ResolveUri): Part[] {
  const named = isPlainObject(root) ? root.$schema : undefined;
  const draft = named === undefined ? LATEST : draftNamed(named);
  if (!draft) throw new Error(`its $schema ${quoted(named)} names no draft that is known`);
  const references = new References(root, draft, resolveUri);

  const numbers = new Map<unknown, number>();
  const numberOf = (schema: unknown) => numbers.get(schema) ?? numbers.set(schema, numbers.size).size - 1;
  const wanted = new Map<string, { label: string; target: unknown; scope: Scope }>();

  function refer(label: string, target: unknown, scope: Scope): Schema {
    const anchors = [...new Set(scope.values())].map(numberOf).sort();
    const name = ['part', numberOf(target), ...anchors].join('-');
    if (!wanted.has(name)) wanted.set(name, { label, target, scope });
    return { $ref: name };
  }

  /** What is no schema is passed on, for the validator to name. */
  function rewrite(schema: unknown, outer: Scope): unknown {
    if (Array.isArray(schema)) return schema.map((item) => rewrite(item, outer));
    if (!isPlainObject(schema)) return schema;
    const resource = references.resourceOf(schema);
    const scope = new Map([...resource.dynamicAnchors, ...outer]);
    const result = keywordsOf(schema, resource.draft);
    for (const [keyword, value] of Object.entries(result)) {
      if (APPLICATORS.has(keyword)) result[keyword] = rewrite(value, scope);
      else if (BY_NAME.has(keyword) && isPlainObject(value))
        result[keyword] = Object.fromEntries(
          Object.entries(value).map(([name, item]) => [name, rewrite(item, scope)]),
        );
    }
    for (const keyword of resource.draft <= 7 ? ['$ref'] : ['$ref', '$dynamicRef', '$recursiveRef']) {
      if (schema[keyword] === undefined) continue;
      const { target, dynamicName } = references.find(schema[keyword], resource);
      const outermost = keyword === '$ref' || dynamicName === undefined ? undefined : scope.get(dynamicName);
      const reference = refer(schema[keyword] as string, outermost ?? target, scope);
      if (result.$ref === undefined) Object.assign(result, reference);
      else result.allOf = [result.allOf ?? [], reference].flat();
    }
    // Ajv skips an `if` that decides nothing, and counts the properties that a failed one looked at.
    if (result.if !== undefined)
      Object.assign(result, {
        if: { anyOf: [result.if] },
        then: { allOf: [result.then ?? true], not: false },
      });
    // OpenAPI's way to let a reference or a choice be null.
    const addsNull = schema.nullable === true && result.type === undefined;
    return addsNull ? { if: { type: 'null' }, else: result } : result;
  }

  refer('#', root, new Map());
  const parts: Part[] = [];
  for (const [name, { label, target, scope }] of wanted)
    parts.push({ name, label, schema: rewrite(target, scope) });
  checkForLoops(parts);
  return parts;
}
