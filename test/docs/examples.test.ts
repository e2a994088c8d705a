// Compiles the manual's examples, and the programs in types/, against the built declarations.
//
// Each js or ts block is a module of its own. `store` and the package's exports are in scope, and any
// other name that it leaves undeclared is `any`. A block that begins with `// name.ts` can be imported by its page.

import { readdirSync, readFileSync } from 'node:fs';
import { basename, join, relative } from 'node:path';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { expect, test } from 'vitest';
import * as main from '../../src/index.js';
import * as testing from '../../src/testing/index.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const PROGRAMS = join(ROOT, 'test/docs/types');

const OPTIONS: ts.CompilerOptions = {
  strict: true,
  checkJs: true,
  allowJs: true,
  noEmit: true,
  target: ts.ScriptTarget.ES2023,
  lib: ['lib.es2023.d.ts', 'lib.esnext.disposable.d.ts'],
  module: ts.ModuleKind.NodeNext,
  moduleDetection: ts.ModuleDetectionKind.Force,
  types: ['node'],
};

/** A name that the example leaves to its reader, or a module of the reader's own. */
const LEFT_TO_READER = /^(Cannot find name|No value exists in scope|Cannot find module '\.)/;
const UNTYPED_JAVASCRIPT = /implicitly has (an? )?(type )?'any(\[\])?'/;

const inScope = (exported: object, from: string) =>
  Object.keys(exported).map((name) => `declare const ${name}: typeof import('${from}').${name};`);

const SCOPE = [
  "declare const store: import('spoolgc').Store;",
  ...inScope(main, 'spoolgc'),
  ...inScope(testing, 'spoolgc/testing'),
].join('\n');

/** Each block is padded, so that an error has the line of its page. They lie where the package's name resolves. */
function examplesOf(page: string): [path: string, code: string][] {
  const text = readFileSync(join(ROOT, page), 'utf8');
  return [...text.matchAll(/^ *```(js|javascript|ts|typescript)\n(.*?)^ *```/gms)].map((match) => {
    const [, language, code] = match;
    const line = text.slice(0, match.index).split('\n').length;
    const name = /^\/\/ ([\w.-]+\.[cm]?[jt]s)\n/.exec(code)?.[1] ?? `${line}.${language[0]}s`;
    return [
      join(ROOT, 'test/docs', `${basename(page)}-${name}`),
      '\n'.repeat(line) + code.replaceAll("from './", `from './${basename(page)}-`),
    ];
  });
}

const parsed = new Map<string, ts.SourceFile | undefined>();

function compile(files: Map<string, string>, isInstalled: (path: string) => boolean = () => true) {
  const host = ts.createCompilerHost(OPTIONS);
  host.jsDocParsingMode = ts.JSDocParsingMode.ParseForTypeErrors;
  const { fileExists, readFile, getSourceFile } = host;
  host.fileExists = (path) => files.has(path) || (isInstalled(path) && fileExists(path));
  host.readFile = (path) => files.get(path) ?? readFile(path);
  host.getSourceFile = (path, ...rest) =>
    parsed.get(path) ?? parsed.set(path, getSourceFile(path, ...rest)).get(path);
  return ts.createProgram([...files.keys()], OPTIONS, host);
}

function errorsIn(program: ts.Program, path: string, isExcused?: (message: string) => boolean): string[] {
  const file = program.getSourceFile(path)!;
  return [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)].flatMap(
    ({ messageText, start = 0 }) => {
      const message = ts.flattenDiagnosticMessageText(messageText, '\n');
      const line = file.getLineAndCharacterOfPosition(start).line + 1;
      return isExcused?.(message) ? [] : [`${relative(ROOT, path)}:${line}: ${message}`];
    },
  );
}

const programNamed = (name: string) =>
  [join(PROGRAMS, name), readFileSync(join(PROGRAMS, name), 'utf8')] as const;

test('the examples of the manual compile, and so do handlers for each driver', () => {
  const pages = readdirSync(join(ROOT, 'docs')).filter((name) => name.endsWith('.md'));
  const examples = ['README.md', ...pages.map((name) => `docs/${name}`)].flatMap(examplesOf);
  const drivers = programNamed('drivers.ts');
  const [scope, wrong] = [join(PROGRAMS, 'scope.d.ts'), join(PROGRAMS, 'wrong.js')];
  const program = compile(
    new Map([...examples, drivers, [scope, SCOPE], [wrong, "await store.publish('orders', { bdy: text });"]]),
  );
  const errorsInExample = (path: string) =>
    errorsIn(
      program,
      path,
      (message) => LEFT_TO_READER.test(message) || (/js$/.test(path) && UNTYPED_JAVASCRIPT.test(message)),
    );

  expect(examples.length).toBeGreaterThan(40);
  expect(errorsInExample(wrong)).toEqual([expect.stringContaining("'bdy' does not exist")]);
  expect([...examples.flatMap(([path]) => errorsInExample(path)), ...errorsIn(program, drivers[0])]).toEqual(
    [],
  );
});

test("declared topics are checked, with no types installed but Node's", () => {
  const files = new Map(['declared.ts', 'undeclared.ts'].map(programNamed));
  const isInstalled = (path: string) =>
    !/node_modules\/(?!@types\/node\/|undici-types\/|typescript\/)/.test(path);
  const program = compile(files, isInstalled);
  const ours = program
    .getSourceFiles()
    .map(({ fileName }) => fileName)
    .filter((path) => !path.includes('node_modules'));

  expect(ours.filter((path) => path.includes('/dist/')).length).toBeGreaterThan(1);
  expect(ours.flatMap((path) => errorsIn(program, path))).toEqual([]);
});
