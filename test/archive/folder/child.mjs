// Works on a folder in a process of its own: node child.mjs TASK FOLDER [NUMBER].
import { createHash } from 'node:crypto';
import fs from 'node:fs/promises';
import { syncBuiltinESMExports } from 'node:module';
import { createFolder, openFolder } from '../../../dist/src/archive/folder/index.js';

const [task, path, number] = process.argv.slice(2);
const idOf = (n) => n.toString(16).padStart(32, '0');
const message = (n, size, data) => ({
  id: idOf(n),
  topic: 'orders',
  createdAt: 0,
  properties: '{}',
  parts: [{ name: 'body', size, data }],
});
const noise = (bytes) => createHash('shake128', { outputLength: bytes }).digest();

/** Calls `before` ahead of each of these calls to the file system, which still take place. */
function watch(names, before) {
  for (const name of names) {
    const real = fs[name];
    fs[name] = (...args) => (before(name, ...args), real(...args));
  }
  syncBuiltinESMExports();
}

const tasks = {
  /** Writes message 3 and expires what is old, and is killed ahead of the given change to the folder. */
  async kill() {
    let left = Number(number);
    watch(['rename', 'rm'], () => --left === 0 && process.kill(process.pid, 'SIGKILL'));
    const folder = await openFolder(path);
    await folder.write([[message(3, 300_000, Buffer.alloc(300_000, 3))]]);
    console.log('written');
    await folder.expire(1000);
  },

  async write() {
    const data = noise(Number(number));
    await (await openFolder(path)).write([[message(9, data.length, data)]]);
  },

  async unprivileged() {
    if (process.getuid() === 0) process.setuid(65534);
    await createFolder(path, { id: 'a', name: 'a' });
  },

  async opened() {
    const opened = [];
    watch(['open'], (_, file) => opened.push(file.slice(path.length + 1)));
    const found = await (await openFolder(path)).get(idOf(Number(number)));
    return { text: await found.message.text(), opened };
  },

  async memory() {
    const [folder, block, megabytes] = [await openFolder(path), Buffer.alloc(1e6, 'a'), Number(number)];
    function* pieces() {
      for (let n = 0; n < megabytes; n++) yield Buffer.from(block);
    }
    function* batches() {
      yield [message(0, megabytes * 1e6, pieces)];
      for (let n = 1; n <= 250; n++) yield [message(n, 200_000, Buffer.from(block.subarray(0, 200_000)))];
    }
    await folder.write(batches());
    let bytes = 0;
    for await (const found of folder.find())
      for await (const piece of found.message.stream()) bytes += piece.length;
    const status = await fs.readFile('/proc/self/status', 'utf8');
    return { bytes, peakBytes: 1024 * Number(/VmHWM:\s*(\d+)/.exec(status)[1]) };
  },
};

const result = await tasks[task]().catch(({ code, message }) => ({ code, message }));
console.log(JSON.stringify(result ?? {}));
