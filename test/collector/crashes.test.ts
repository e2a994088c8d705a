import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { storeWithCli } from '../cli/support.js';
import { countErrors } from '../support/collecting.js';
import { engines, mysql, postgres } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { privateServer } from '../support/private-server.js';
import { startProxy } from '../support/proxy.js';
import { seeded } from '../torture/random.mjs';
import { largeMessage } from '../support/large-message.mjs';
import { ackAll, LONG, publishSmall, sized } from '../support/loaded-stores.js';

const UPLOADER = fileURLToPath(new URL('../support/uploader-process.mjs', import.meta.url));
const MEGABYTES = sized(5, 100);

async function digestOf(stream) {
  const hash = createHash('sha256');
  for await (const chunk of stream) hash.update(chunk);
  return hash.digest('hex');
}

/** Runs an uploader until it has read `megabytes`, and crashes. Returns the ids that it had confirmed. */
async function uploadAndCrash(address: string, name: string, megabytes: number, crash) {
  const child = spawn(process.execPath, [UPLOADER, address, name, String(MEGABYTES)]);
  const closed = once(child, 'close');
  onTestFinished(async () => void (child.kill('SIGKILL'), await closed));
  let stderr = '';
  child.stderr.on('data', (text) => (stderr += text));

  const confirmed: string[] = [];
  let read = 0;
  let crashed;
  for await (const line of createInterface(child.stdout)) {
    if (line !== 'megabyte') confirmed.push(line.split(' ')[1]);
    else if (++read === megabytes) crashed = crash(() => child.kill('SIGKILL'));
  }
  await Promise.all([crashed, closed]);
  expect(read, stderr).toBeGreaterThanOrEqual(megabytes);
  return confirmed;
}

/** The seed fixes after which megabyte each crash is sent, but not where it lands. */
async function expectWholeOrAbsent({ store, db }, crashes: number, crash) {
  const random = seeded(1);
  const unfinished = async () =>
    (await db.query("SELECT 1 FROM spoolgc_spool WHERE state = 'uploading'")).length;
  const confirmed: string[] = [];
  for (let round = 0; round < crashes || (await unfinished()) === 0; round++) {
    const megabytes = MEGABYTES + 1 + random.below(MEGABYTES);
    confirmed.push(...(await uploadAndCrash(db.address, `round ${round}`, megabytes, crash)));
  }

  const deliveries = await store.receive('a', { max: 1_000, lease: '1h' });
  expect(confirmed.length).toBeGreaterThanOrEqual(crashes);
  expect(deliveries.map(({ id }) => id)).toEqual(expect.arrayContaining(confirmed));
  for (const delivery of deliveries) {
    const { body, parts } = largeMessage(delivery.properties.label, MEGABYTES);
    expect(await digestOf(delivery.stream())).toBe(await digestOf(body));
    expect(await digestOf(delivery.part('attachment').stream())).toBe(await digestOf(parts[0].data));
  }
  expect(await store.check()).toMatchObject({ ok: true, findings: [] });

  await store.ack(deliveries);
  // What a dead publisher wrote is kept for a minute.
  for (const table of ['refs', 'deadlines']) await db.query(`UPDATE spoolgc_${table} SET expires_at = 1`);
  expect(await store.purge()).toMatchObject({ complete: true });
  expect(await leftoverRows(db)).toEqual({});
  expect(await store.check()).toEqual({ ok: true, findings: [], messages: 0 });
}

test.each(engines)(
  '$name: a large message is whole or absent after its publisher is killed',
  LONG,
  async (engine) => {
    await expectWholeOrAbsent(await storeWithCli(['a'], engine), sized(1, 10), (killUploader) =>
      killUploader(),
    );
  },
);

test('a large message is whole or absent after the server is killed', LONG, async () => {
  const server = await privateServer('--innodb-flush-log-at-trx-commit=1', '--innodb-doublewrite=1');
  const fresh = await storeWithCli(['a'], { name: 'mysql', create: () => mysql.create(server.address) });
  await expectWholeOrAbsent(fresh, sized(1, 10), async (killUploader) => {
    await server.kill();
    killUploader();
    await server.start();
  });
});

test.each([mysql, postgres])(
  '$name: a collector that hears the reply to no COMMIT counts nothing twice, and deletes nothing early',
  LONG,
  async (engine) => {
    const count = sized(300, 10_000);
    const { store, db } = await storeWithCli(['a', 'b', 'c'], engine);
    const proxy = await startProxy(db.address);
    onTestFinished(() => proxy.close());
    const unlucky = await openStore(proxy.address);
    onTestFinished(() => unlucky.close());

    /** Each purge that has anything to commit fails there, and the next takes up what it left. */
    async function purgeUntilNothingCommits() {
      for (let failures = 0; ; failures++) {
        void proxy.dropNextCommitReply();
        const error = await unlucky.purge().then(
          () => undefined,
          (thrown) => thrown,
        );
        expect(await countErrors(db)).toEqual({});
        if (!error) return failures;
        expect(error).toMatchObject({ code: 'COMMIT_UNKNOWN' });
        expect(failures).toBeLessThan(100);
      }
    }

    await publishSmall(store, 't', count);
    for (const name of ['a', 'b', 'c']) {
      expect(await db.count('spool')).toBe(count);
      await ackAll(store, name);
      expect(await purgeUntilNothingCommits()).toBeGreaterThan(0);
    }
    expect(await leftoverRows(db)).toEqual({});
    expect((await store.report()).purged.messages).toBe(count);
    expect(await store.check()).toEqual({ ok: true, findings: [], messages: 0 });
  },
);
