import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { torture } from './torture.js';

const FAULTS = { sqlite: 250, mariadb: 600, galera: 200, postgres: 300 };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seed: { type: 'string' }, faults: { type: 'string' } },
});
if (positionals.some((engine) => !(engine in FAULTS))) {
  console.error('Usage: npm run torture -- [sqlite] [mariadb] [galera] [postgres] [--faults N] [--seed N]');
  process.exit(2);
}
const seed = Number(values.seed ?? randomInt(2 ** 31));
console.log(`Seed ${seed}`);
for (const engine of positionals.length > 0 ? positionals : Object.keys(FAULTS)) {
  const start = performance.now();
  const result = await torture(engine, seed, Number(values.faults ?? FAULTS[engine]));
  const isRight = Object.keys(result.wrongs).length === 0;
  console.log(
    `\n${engine}: ${isRight ? 'passed' : 'FAILED'} in ${Math.round((performance.now() - start) / 1000)} s`,
  );
  console.dir(result, { depth: 4, maxArrayLength: 5 });
  if (!isRight) process.exitCode = 1;
}
