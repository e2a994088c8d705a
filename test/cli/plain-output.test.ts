import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { runCli } from '../support/cli.js';
import { jsonOf, linesOf, storeWithCli, succeeded } from './support.js';

const ON_80_COLUMNS = {
  NODE_OPTIONS: '--import=data:text/javascript,process.stdout.columns=process.stderr.columns=80',
};

test('without a command, the commands are listed in groups, and the exit code is 2', async () => {
  const [bare, broker] = await Promise.all([runCli([]), runCli(['broker'])]);
  expect(bare.stderr).toMatch(/^Set up:\n {2}init +Create[^]*^Inspect:\n {2}report +Show/m);
  expect(broker.stderr).toMatch(/^spoolgc broker <command>[^]*^Declare:\n {2}type +Declare/m);
  for (const result of [bare, broker]) {
    expect(result).toMatchObject({ code: 2, stdout: '' });
    expect(result.stderr).not.toMatch(/^.{81}/m);
  }
});

test('a mistyped command of the broker gets a suggestion too', async () => {
  expect(await runCli(['broker', 'stauts'])).toMatchObject({
    code: 2,
    stderr: 'spoolgc: Unknown command. Did you mean status? See --help.\n',
  });
});

test('a new store raises no alarm, and one with garbage and no collector does', async () => {
  const { store, cli } = await storeWithCli();
  expect(succeeded(await cli(['report'])).stdout).not.toContain('ALARM');
  await store.publish('t', { body: 'x' });
  await store.ack(await store.receive('a'));
  expect(jsonOf(await cli(['report', '--json'])).alarms).toMatchObject([{ kind: 'stalled' }]);
});

test('why and report give each number its unit', async () => {
  const { store, cli } = await storeWithCli();
  const { id } = await store.publish('t', { body: 'x' });
  expect(linesOf(await cli(['why', id]))[1]).toMatch(/^ {2}1 B, 1 reference, published to t at \S+$/);
  const { stdout } = succeeded(await cli(['report']));
  expect(stdout).toContain('1 message has 1 holder.');
  expect(stdout).toMatch(/holder +messages +size +unshared[^]*"unshared" is the size/);
});

test('a table has an error and its cause on one line', async () => {
  const { store, cli } = await storeWithCli([]);
  await store.subscribe('a', { topic: 't', retry: { attempts: 1 } });
  await store.publish('t', { body: 'x' });
  await store.nack(await store.receive('a'), { error: new Error('full', { cause: new Error('552') }) });
  expect((await cli(['suspended', 'list'])).stdout).toContain('full caused by: 552');
});

test('output fits 80 columns, and loses nothing of a long name', async () => {
  const [name, topic] = ['Q'.repeat(200), 'X'.repeat(200)];
  const { store, cli } = await storeWithCli([]);
  await store.subscribe(name, { topic, retry: { attempts: 1 } });
  const { id } = await store.publish(topic, { body: 'x', orderingKey: 'k' });
  await store.publish(topic, { body: 'y', orderingKey: 'k' });
  await store.nack(await store.receive(name), { error: 'It failed. '.repeat(30) });
  await store.runJob('rollup');
  const commands = [
    ['list'],
    ['suspended', 'list'],
    ['suspended', 'show', id],
    ['why', id],
    ['report'],
    ['topic'],
    ['receive', name],
    ['unsubscribe', name],
  ];
  const results = await Promise.all(commands.map((args) => cli(args, { env: ON_80_COLUMNS })));
  expect(results.map(({ code }) => code)).toEqual([0, 0, 0, 0, 0, 0, 0, 1]);
  // A word of a suggested command is never broken, so that it can be pasted.
  for (const { stdout, stderr } of results)
    expect((stdout + stderr).replaceAll(`  --holder ${name}\n`, '')).not.toMatch(/^.{81}/m);
  for (const { stdout } of results.slice(0, 4)) expect(stdout).toContain(id);
  expect(results[0].stdout.match(/X/g)).toHaveLength(400);
  expect(results[1].stdout.match(/Q/g)).toHaveLength(200);
});

test('wide characters keep the columns of a table aligned, and within the terminal', async () => {
  const names = ['abcd', '請求', '👍🏽e\u0301x'];
  const { store, cli } = await storeWithCli(names);
  await store.publish('t', { body: 'x', properties: { note: '注文'.repeat(40) } });
  const [subscriptions, list] = await Promise.all([
    cli(['subscriptions']),
    cli(['list'], { env: ON_80_COLUMNS }),
  ]);
  // Each name takes four columns, so none is padded.
  for (const name of names) expect(subscriptions.stdout).toContain(`\n  ${name}   active`);
  expect(list.stdout.match(/[注文]/g)).toHaveLength(80);
  expect(list.stdout.replace(/[注文]/g, '##')).not.toMatch(/^.{81}/m);
});

test('a suggested command that is wrapped can still be pasted', async () => {
  const name = "the accounting department's nightly export, second attempt";
  const { store, cli } = await storeWithCli([name]);
  await store.publish('t', { body: 'x' });
  const { stdout } = succeeded(await cli(['drop', name, '--all'], { env: { COLUMNS: '80' } }));
  expect(stdout).not.toMatch(/^.{81}/m);
  const words = execFileSync('sh', ['-c', `printf '%s|' ${stdout.split('Next: ')[1]}`], { encoding: 'utf8' });
  expect(words).toBe(`spoolgc|drop|${name}|--all|--force|`);
});

test('a refused object is named by what sets it apart', async () => {
  const { store } = await storeWithCli();
  const publish = (part) => store.publish('t', { body: 'x', parts: [part] });
  await expect(publish(Buffer.from('x'))).rejects.toThrow(/^A part must be .*, not a Buffer\.$/);
  await expect(publish(new Blob([]))).rejects.toThrow('not an instance of Blob.');
  await expect(publish(Object.create({ name: 'n' }))).rejects.toThrow('with a prototype of its own.');
  expect(() => store.startCollector({ logger: { info() {} } })).toThrow(
    'not an object with the field "info".',
  );
});
