/** Receives and acknowledges until nothing is due, and returns the bodies in the order they came. */
export async function consumeAll(store, subscription: string, max = 1000) {
  const bodies: string[] = [];
  for (;;) {
    const deliveries = await store.receive(subscription, { max });
    if (deliveries.length === 0) return bodies;
    bodies.push(...(await textsOf(deliveries)));
    await store.ack(deliveries);
  }
}

export function textsOf(deliveries): Promise<string[]> {
  return Promise.all(deliveries.map((delivery) => delivery.text()));
}

export async function holderReport(store, name: string) {
  return (await store.report()).holders.find((holder) => holder.name === name);
}

/** Does what the calls so far have put off, for a test that goes on to look at the tables. */
export function doBookkeeping(store): Promise<void> {
  return store.context.bookkeeping.tryCatchUp();
}
