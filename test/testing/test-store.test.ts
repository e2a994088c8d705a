import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { createInterface } from 'node:readline';
import { describe, expect, inject, onTestFinished, test } from 'vitest';
import { openStore } from '../../src/index.js';
import { createTestStore } from '../../src/testing/index.js';
import { engines } from '../support/engines.js';

describe.each(engines)('$name', (engine) => {
  /** The server is named by the address of a store that is in use, which must come to no harm. */
  async function scene() {
    const db = await engine.create();
    const neighbour = await db.open();
    await neighbour.subscribe('kept', { topic: 't' });
    const server = engine.name === 'sqlite' ? undefined : db.address.replace(/[?&]schema=\w+/, '');
    async function exists(address: string) {
      if (!server) return existsSync(dirname(address));
      const [name] = /spoolgc_test_[0-9a-f]{24}/.exec(address)!;
      return (
        (await db.query(`SELECT 1 FROM information_schema.schemata WHERE schema_name = '${name}'`)).length > 0
      );
    }
    return { server, exists, neighbour };
  }

  test('a test store stands apart, can be opened by its address, and goes when it is disposed of', async () => {
    const { server, exists, neighbour } = await scene();
    const store = await createTestStore({ server });
    await store.subscribe('s', { topic: 't' });
    const again = await openStore(store.address);
    expect(await again.subscriptions()).toMatchObject([{ name: 's' }]);
    await again.close();
    expect(await exists(store.address)).toBe(true);
    await store[Symbol.asyncDispose]();
    expect(await exists(store.address)).toBe(false);
    await store.close();
    expect(await neighbour.subscriptions()).toMatchObject([{ name: 'kept' }]);
  });

  test('a test store goes when its process ends without closing it', async () => {
    const { server, exists } = await scene();
    // On a server the process is killed, and with a file it runs out of work.
    const program = `import { createTestStore } from 'spoolgc/testing';
      console.log((await createTestStore(${JSON.stringify({ server })})).address);
      process.stdin.resume();`;
    const child = spawn(process.execPath, ['--input-type=module', '-e', program], {
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    onTestFinished(() => void child.kill());
    const [address] = await once(createInterface(child.stdout), 'line');
    expect(await exists(address)).toBe(true);
    if (server) child.kill('SIGKILL');
    else child.stdin.end();
    await expect.poll(() => exists(address)).toBe(false);
  });
});

test('an address that names an existing place is refused', async () => {
  for (const server of ['./orders.db', '', `${inject('postgresServer')}?schema=public`])
    await expect(createTestStore({ server })).rejects.toMatchObject({ code: 'INVALID_ADDRESS' });
  await expect(createTestStore({ migrate: false })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
});
