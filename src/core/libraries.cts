// The libraries that most programs never use, each loaded when it is first needed.
// This file is CommonJS because only a plain `require` is both synchronous and seen by bundlers.

/**
 * A bundle that esbuild writes as an ES module has no `require`, and its CommonJS libraries, the drivers among them,
 * then cannot reach Node's own modules. They look for a global one at each call, so it has to stay.
 */
function provideRequire(): void {
  try {
    require('node:path');
  } catch {
    const { createRequire } = process.getBuiltinModule('node:module');
    const program = process.getBuiltinModule('node:path').resolve(process.argv[1] ?? 'program');
    Object.defineProperty(globalThis, 'require', {
      value: createRequire(program),
      configurable: true,
      writable: true,
    });
  }
}

provideRequire();

/** node-cron reads `__filename` as it loads, for tasks that we never start. The same kind of bundle has none. */
function cron(): typeof import('node-cron') {
  const isLent = !('__filename' in globalThis) && Reflect.set(globalThis, '__filename', process.execPath);
  try {
    return require('node-cron') as typeof import('node-cron');
  } finally {
    if (isLent) Reflect.deleteProperty(globalThis, '__filename');
  }
}

/** By the names that `metaSchemaName` gives. A bundler follows only a name that is written out. */
const META_SCHEMAS: Record<string, () => unknown> = {
  'draft-04': (): unknown => require('ajv-draft-04/dist/refs/json-schema-draft-04.json'),
  'draft-06': (): unknown => require('ajv/dist/refs/json-schema-draft-06.json'),
  'draft-07': (): unknown => require('ajv/dist/refs/json-schema-draft-07.json'),
  '2019-09/schema': (): unknown => require('ajv/dist/refs/json-schema-2019-09/schema.json'),
  '2020-12/schema': (): unknown => require('ajv/dist/refs/json-schema-2020-12/schema.json'),
  '2019-09/meta/applicator': (): unknown => require('ajv/dist/refs/json-schema-2019-09/meta/applicator.json'),
  '2019-09/meta/content': (): unknown => require('ajv/dist/refs/json-schema-2019-09/meta/content.json'),
  '2019-09/meta/core': (): unknown => require('ajv/dist/refs/json-schema-2019-09/meta/core.json'),
  '2019-09/meta/format': (): unknown => require('ajv/dist/refs/json-schema-2019-09/meta/format.json'),
  '2019-09/meta/meta-data': (): unknown => require('ajv/dist/refs/json-schema-2019-09/meta/meta-data.json'),
  '2019-09/meta/validation': (): unknown => require('ajv/dist/refs/json-schema-2019-09/meta/validation.json'),
  '2020-12/meta/applicator': (): unknown => require('ajv/dist/refs/json-schema-2020-12/meta/applicator.json'),
  '2020-12/meta/content': (): unknown => require('ajv/dist/refs/json-schema-2020-12/meta/content.json'),
  '2020-12/meta/core': (): unknown => require('ajv/dist/refs/json-schema-2020-12/meta/core.json'),
  '2020-12/meta/format-annotation': (): unknown =>
    require('ajv/dist/refs/json-schema-2020-12/meta/format-annotation.json'),
  '2020-12/meta/meta-data': (): unknown => require('ajv/dist/refs/json-schema-2020-12/meta/meta-data.json'),
  '2020-12/meta/unevaluated': (): unknown =>
    require('ajv/dist/refs/json-schema-2020-12/meta/unevaluated.json'),
  '2020-12/meta/validation': (): unknown => require('ajv/dist/refs/json-schema-2020-12/meta/validation.json'),
};

export = {
  ajv: () => require('ajv/dist/2020.js') as { Ajv2020: typeof import('ajv').Ajv },
  cron,
  // package.json gives bundlers its ES modules, since they cannot follow the requires of its UMD build.
  jsonc: () => require('#jsonc-parser') as typeof import('jsonc-parser'),
  metaSchema: (name: string) => META_SCHEMAS[name]?.(),
  pino: () => require('pino') as typeof import('pino'),
  saxes: () => require('saxes') as typeof import('saxes'),
};
