// Batches that are small in messages or bodies and large in something else. Arguments: ADDRESS CASE
import { openStore } from 'spoolgc';

const store = await openStore(process.argv[2]);
const cases = {
  async references() {
    const results = await Promise.all(
      Array.from({ length: 300 }, () => store.publish('wide', { body: 'x' })),
    );
    return results.filter(({ subscriptions }) => subscriptions.length === 500).length;
  },
  async properties() {
    let count = 0;
    for (
      let batch;
      (batch = await store.receive('heavy', { max: 100_000 })).length > 0;
      count += batch.length
    );
    return count;
  },
};
console.log(await cases[process.argv[3]]());
await store.close();
