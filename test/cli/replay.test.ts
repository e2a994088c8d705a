import { expect, test } from 'vitest';
import { consumeAll } from '../support/consume.js';
import { linesOf, storeWithCli } from './support.js';

test('the command that replay suggests does what its figures said, and cancel says who had the message', async () => {
  const { store, cli } = await storeWithCli(['a', 'b']);
  const { id } = await store.publish('t', { body: 'old' });
  await consumeAll(store, 'a');
  const figures = linesOf(await cli(['replay', 'a', '--since', '2h']));
  expect(figures[0]).toMatch(/^Would replay 1 message \(3 .*\) to "a". Nothing was changed.$/);

  await store.publish('t', { body: 'new' });
  await consumeAll(store, 'a');
  const suggested = /^Next: spoolgc (.* --force)/.exec(figures.at(-1))[1].split(' ');
  expect(linesOf(await cli(suggested))[0]).toMatch(/^Replayed 1 message/);
  expect(await consumeAll(store, 'a')).toEqual(['old']);

  expect(linesOf(await cli(['cancel', id]))).toEqual([
    `Cancelled message ${id} for 1 subscription.`,
    expect.stringMatching(/"a" had it already/),
    '  "b" will not get it.',
  ]);
});
