// Uses each part of the package that needs a file or a library, and returns what it saw.
module.exports = async function tour({ openStore, SpoolgcError }, address) {
  const store = await openStore(address, { migrate: true });
  try {
    const codeOf = (promise) =>
      promise.then(
        () => 'accepted',
        (error) => (error instanceof SpoolgcError ? error.code : String(error)),
      );
    const schema = { $ref: 'http://json-schema.org/draft-04/schema' };
    await store.broker.messageType('schema', { validation: 'json-schema', schema });
    await store.broker.messageType('page', { validation: 'xml' });
    const checked = [];
    for (const [topic, ...bodies] of [
      ['schema', '{"type":"string"}', '{"type":5}', '{"type":'],
      ['page', '<a/>', '<a>'],
    ]) {
      await store.topic(topic, { messageType: topic, allowNoSubscribers: true });
      await store.subscribe(topic, { topic });
      for (const body of bodies) checked.push(await codeOf(store.publish(topic, { body })));
    }
    const position = await store
      .publish('schema', { body: '[1,,]' })
      .catch((error) => /position \d+/.exec(error.message)?.[0]);

    await store.subscribe('billing', { topic: 'orders' });
    await store.publish('orders', { body: Buffer.from('hello') });
    let worker;
    const body = await new Promise((resolve, reject) => {
      worker = store.work('billing', async (delivery) => resolve(await delivery.text())).on('error', reject);
    });
    await worker.stop();
    const { messages: purged } = await store.purge();
    const { findings } = await store.check();

    const token = 'a-token-for-the-tour';
    const url = await store.startCollector().listen('127.0.0.1:0', { apiTokens: [{ token }] });
    const get = (path) => fetch(new URL(path, url), { headers: { authorization: `Bearer ${token}` } });
    const statuses = [];
    for (const path of ['/', '/views/overview.js', '/lib/preact.js', '/metrics', '/v1/report']) {
      const response = await get(path);
      statuses.push((await response.text()) && response.status);
    }
    const { version } = (await (await get('/v1/openapi.json')).json()).info;
    return { checked, position, body, purged, findings, statuses, version };
  } finally {
    await store.close();
  }
};
