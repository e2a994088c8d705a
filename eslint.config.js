import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import tseslint from 'typescript-eslint';
import importOrder from './scripts/eslint/import-order.js';
import noEngineName from './scripts/eslint/no-engine-name.js';
import noFloatingSteps from './scripts/eslint/no-floating-steps.js';

// Each layer imports only from itself and from the layers below it.
const layers = [
  'src/cli/',
  'src/testing/',
  'src/index.ts',
  'src/open-store.ts',
  'src/types/',
  'src/daemon/',
  'src/http/',
  'jobs/',
  'src/admin/',
  'src/archive/',
  'src/bookkeeping/',
  'src/broker/',
  'src/memory/',
  'src/publish/',
  'src/delivery/',
  'src/collector/',
  'src/store/',
  'src/batch/',
  'src/engines/',
  'src/db/',
  'src/core/',
  'schema/',
];

const source = ['src/**/*.{ts,cts}', 'jobs/**/*.ts'];

export default defineConfig(
  globalIgnores(['dist/', 'coverage/']),
  js.configs.recommended,
  {
    ignores: source,
    extends: [tseslint.configs.recommended],
  },
  {
    files: ['**/*.{js,mjs,cjs}'],
    languageOptions: {
      // Node's globals, read from the Node that runs the linter.
      globals: Object.fromEntries(Object.getOwnPropertyNames(globalThis).map((name) => [name, 'readonly'])),
    },
  },
  {
    files: ['dashboard/**/*.js'],
    languageOptions: {
      globals: Object.fromEntries(
        [
          'addEventListener',
          'document',
          'getComputedStyle',
          'location',
          'navigator',
          'ResizeObserver',
          'scrollTo',
          'sessionStorage',
        ].map((name) => [name, 'readonly']),
      ),
    },
  },
  {
    files: source,
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    plugins: {
      spoolgc: {
        rules: {
          'import-order': importOrder,
          'no-engine-name': noEngineName,
          'no-floating-steps': noFloatingSteps,
        },
      },
    },
    rules: {
      'spoolgc/import-order': ['error', { root: import.meta.dirname, layers }],
      'spoolgc/no-floating-steps': 'error',
      // An operation is a generator even when it has no statement to run.
      'require-yield': 'off',
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
      // Options replace the preset's, and the rule's own defaults allow all of these.
      '@typescript-eslint/restrict-template-expressions': [
        'error',
        { allowNumber: true, allowAny: false, allowBoolean: false, allowNullish: false, allowRegExp: false },
      ],
    },
  },
  {
    // The API calls the store as an application would, and the store starts the daemon that serves it.
    files: ['src/daemon/**/*.ts', 'src/http/**/*.ts'],
    rules: {
      'spoolgc/import-order': [
        'error',
        { root: import.meta.dirname, layers, typesOf: ['src/open-store.ts'] },
      ],
    },
  },
  {
    files: ['**/*.{cts,cjs}', 'test/packaging/app/*.js'],
    languageOptions: { sourceType: 'commonjs', globals: { __filename: 'readonly' } },
    rules: { '@typescript-eslint/no-require-imports': 'off' },
  },
  { files: source, ignores: ['src/engines/**'], rules: { 'spoolgc/no-engine-name': 'error' } },
);
