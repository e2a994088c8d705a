import type { TestProject } from 'vitest/node';
import { startGalera } from '../support/galera.js';
import { providePostgres } from '../support/global-setup.js';
import { NOT_DURABLE } from '../support/mariadb.js';

declare module 'vitest' {
  interface ProvidedContext {
    galeraPorts: number[];
  }
}

/** The whole suite runs on the first node, and the tests in this folder on all three. */
export default async function setup(project: TestProject) {
  // A limit, as most clusters have: with one, the server refuses some kinds of statement.
  const { nodes, stop } = await startGalera([...NOT_DURABLE, '--wsrep-max-ws-size=1G']);
  const stopPostgres = await providePostgres(project);
  project.provide('mysqlServer', nodes[0].address);
  project.provide(
    'galeraPorts',
    nodes.map(({ port }) => port),
  );
  return () => Promise.all([stop(), stopPostgres()]);
}
