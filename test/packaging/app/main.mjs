import * as spoolgc from 'spoolgc';
import required from './required.cjs';
import tour from './tour.cjs';

async function main() {
  for (const address of process.argv.slice(2))
    console.log(JSON.stringify(await tour(spoolgc, address).catch((error) => error.hint ?? error.stack)));
  if (required.openStore !== spoolgc.openStore) throw new Error('There are two copies.');
}

main();
