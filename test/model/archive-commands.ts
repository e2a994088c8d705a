import fc from 'fast-check';
import { expect } from 'vitest';
import { openArchive } from '../../src/index.js';
import { onceIn, topic } from './arguments.js';
import { command, type Real } from './command.js';
import { filterName, FILTERS } from './filters.js';
import { expectUnaltered } from './invariants.js';
import { ARCHIVE, retentionOf, type Model } from './model.js';
import { expectCode } from './transactions.js';

/** After a removal it goes on in the same folder. */
export const create = command(
  'createArchive',
  { topic, filter: onceIn(3, filterName), from: fc.constantFrom('now', 'retained') },
  async (model, { store, folder }, { topic, filter, from }) => {
    if (model.archive) return;
    if (!model.topics[topic].retention) from = 'now';
    model.archive = { topic, filter };
    const retained = (from === 'retained' ? model.heldBy(retentionOf(topic)) : []).filter((id) =>
      model.archives(topic, model.message(id).properties),
    );
    const settings = { topic, to: folder, from, filter: filter && FILTERS[filter].filter };
    expect(await store.archive.create(ARCHIVE, settings)).toMatchObject({ replayed: retained.length });
    for (const id of retained) model.keep(id, ARCHIVE);
  },
);

export async function archiveEverything(model: Model, { store }: Real) {
  const waiting = model.heldBy(ARCHIVE);
  expect((await store.runJob('archive')).figures).toMatchObject({ archived: waiting.length });
  for (const id of waiting) model.archived.add(id);
  model.release(model.referencesOf(ARCHIVE));
}

export const job = command('archiveJob', {}, archiveEverything);

export const remove = command(
  'removeArchive',
  { force: fc.boolean() },
  async (model, { store }, { force }) => {
    const waiting = model.referencesOf(ARCHIVE);
    const removing = store.archive.remove(ARCHIVE, { force });
    if (!model.archive) return expectCode(removing, 'UNKNOWN_ARCHIVE');
    if (waiting.length > 0 && !force) return expectCode(removing, 'WOULD_DROP_MESSAGES');
    expect(await removing).toMatchObject({ dropped: waiting.length });
    model.archive = undefined;
    model.release(waiting);
  },
);

/** The folder has each archived message once and unaltered, and no other. */
export async function expectFolder(model: Model, { folder }: Real) {
  if (model.archived.size === 0) return;
  const found: string[] = [];
  for await (const { message } of (await openArchive(folder)).find()) {
    found.push(message.id);
    await expectUnaltered(model, message.id, message);
  }
  expect(found.sort(), 'the archived messages').toEqual([...model.archived].sort());
}
