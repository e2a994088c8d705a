import spoolgc = require('spoolgc');
import testing = require('spoolgc/testing');

export async function open(): Promise<spoolgc.Store> {
  // @ts-expect-error An address is needed.
  await spoolgc.openStore();
  return testing.createTestStore();
}
