// The second half of the build, after tsc. It puts what the package ships into dist/, or into the folder given:
// a few large ES modules, which load faster and in less memory than hundreds, and CommonJS for Jest.
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join, posix, resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { build } from 'esbuild';

const root = fileURLToPath(new URL('..', import.meta.url));
const compiled = join(root, 'dist');
const out = resolve(process.argv[2] ?? compiled);

const ENTRIES = ['src/index', 'src/testing/index'];
const PROGRAMS = ['src/cli/main', 'src/testing/reaper'];
/** They read files as they load, and export plain data. That data takes their place. */
const EMBEDDED = ['src/core/package', 'src/db/schema-files', 'src/http/dashboard/texts'];
/** Jest cannot load these from node_modules, so the CommonJS build contains them. */
const INLINED = ['jsonc-parser', 'pretty-bytes', 'typebox', 'uuid'];
const TELEMETRY = '@opentelemetry/api';
const IN_DASHBOARD = ['htm', 'preact', 'uplot'];

const embed = {
  name: 'embed',
  setup({ initialOptions, onLoad, onResolve }) {
    onResolve({ filter: /\/package-file\.js$/ }, ({ importer }) => {
      if (importer.startsWith(join(root, 'src/testing'))) return undefined;
      throw new Error('A bundle has no files of the package. List the module that reads them in EMBEDDED.');
    });
    onLoad({ filter: /[\\/]package-file\.ts$/ }, () => {
      if (initialOptions.format === 'esm') return undefined;
      return {
        contents: "export const packageFile = (path) => require('node:path').join(__dirname, '../..', path);",
      };
    });
    onLoad({ filter: /\.ts$/ }, async ({ path }) => {
      const name = EMBEDDED.find((module) => path === join(root, `${module}.ts`));
      if (!name) return undefined;
      const values = Object.entries(await import(pathToFileURL(join(compiled, `${name}.js`)).href));
      return {
        contents: values.map(([key, value]) => `export const ${key} = ${JSON.stringify(value)};`).join('\n'),
      };
    });
  },
};

/** These go through the "imports" of package.json. */
const redirect = {
  name: 'redirect',
  setup({ onResolve }) {
    // Inside an ES module its requires would no longer be plain ones.
    onResolve({ filter: /\/libraries\.cjs$/ }, () => ({ path: '#libraries', external: true }));
    onResolve({ filter: /^@opentelemetry\/api$/ }, () => ({ path: '#opentelemetry', external: true }));
  },
};

const shared = {
  absWorkingDir: root,
  bundle: true,
  platform: 'node',
  target: 'node20.19',
  logLevel: 'warning',
};

function write(file, text) {
  mkdirSync(join(out, file, '..'), { recursive: true });
  writeFileSync(join(out, file), text);
}

async function buildModules() {
  await build({
    ...shared,
    entryPoints: [...ENTRIES, ...PROGRAMS].map((entry) => `${entry}.ts`),
    outbase: '.',
    outdir: out,
    format: 'esm',
    packages: 'external',
    splitting: true,
    chunkNames: 'chunks/[name]-[hash]',
    plugins: [embed, redirect],
  });
  write('chunks/libraries.cjs', readFileSync(join(compiled, 'src/core/libraries.cjs')));
}

/**
 * webpack warns of an optional peer that is absent, so it gets a copy. All copies of this API find the application's
 * SDK in one global, and do nothing without it.
 */
function buildTelemetryForWebpack() {
  return build({
    ...shared,
    stdin: { contents: `export * from '${TELEMETRY}';`, resolveDir: root },
    outfile: join(out, 'chunks/opentelemetry.js'),
    format: 'esm',
  });
}

/** One file holds every entry, so that they share their classes. */
async function buildCommonJs() {
  const { dependencies, peerDependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const exported = ENTRIES.map((entry, index) => `export * as entry${index} from './${entry}.ts';`);
  await build({
    ...shared,
    stdin: { contents: exported.join('\n'), resolveDir: root },
    outfile: join(out, 'cjs/library.js'),
    format: 'cjs',
    external: Object.keys({ ...dependencies, ...peerDependencies }).filter((name) => !INLINED.includes(name)),
    supported: { 'dynamic-import': false },
    plugins: [embed],
  });
  write('cjs/package.json', '{ "type": "commonjs" }\n');
  for (const [index, entry] of ENTRIES.entries()) {
    const library = posix.relative(posix.dirname(entry), 'library.js');
    write(`cjs/${entry}.js`, `module.exports = require('${library}').entry${index};\n`);
  }
}

/** There is one set, marked as CommonJS, which both kinds of module may import. With two, a Store would be two types. */
function placeTypes() {
  const filter = (path) => path.endsWith('.d.ts') || statSync(path).isDirectory();
  for (const folder of ['src', 'jobs'])
    cpSync(join(compiled, folder), join(out, 'cjs', folder), { recursive: true, filter });
  for (const entry of ENTRIES)
    write(
      `types/${entry}.d.ts`,
      `export * from '${posix.relative(posix.dirname(`types/${entry}`), `cjs/${entry}.js`)}';\n`,
    );
}

function writeNotices() {
  const notices = [...INLINED, ...IN_DASHBOARD, TELEMETRY].map((name) => {
    const folder = join(root, 'node_modules', name);
    const file = readdirSync(folder).find((file) => /^licen[cs]e/i.test(file));
    return `## ${name}\n\n${readFileSync(join(folder, file), 'utf8').trim()}\n`;
  });
  write('NOTICES.md', ['# Licences of the libraries that this build contains\n', ...notices].join('\n'));
}

for (const folder of ['chunks', 'cjs', 'types']) rmSync(join(out, folder), { recursive: true, force: true });
await Promise.all([buildModules(), buildCommonJs(), buildTelemetryForWebpack()]);
placeTypes();
writeNotices();
