/** Messages on the topic "t" that the subscribers have all acknowledged. */
export async function makeGarbage(
  store,
  count,
  { subscribers = ['a'], body = 'hello' as string | Buffer } = {},
) {
  await store.publishMany('t', Array(count).fill({ body }));
  for (const name of subscribers) await store.ack(await store.receive(name, { max: count }));
}
