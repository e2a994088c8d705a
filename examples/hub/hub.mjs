// The hub: who gets which documents, and what each system does with them.
import { createHash } from 'node:crypto';

/** Each system is a subscription, and its filter routes by the document's properties. */
const SYSTEMS = {
  accounting: { topic: 'doc.received', filter: { kind: 'invoice' } },
  warehouse: { topic: 'doc.received', filter: { kind: 'order' } },
  signing: { topic: 'doc.received', filter: { anyOf: [{ kind: 'contract' }, { total: { gte: 10_000 } }] } },
  records: { topic: 'doc.signed' },
};

export async function setUp(store, folder) {
  for (const [name, settings] of Object.entries(SYSTEMS)) await store.subscribe(name, settings);
  await store.archive.create('audit', { topic: 'doc.*', to: folder, keep: '7y' });
}

export function receiveDocument(store, { scan, ...document }) {
  const { number, kind, total } = document;
  return store.publish('doc.received', {
    json: document,
    properties: { number, kind, total },
    parts: [{ name: 'scan.pdf', contentType: 'application/pdf', data: scan }],
  });
}

export async function digestOf(stream) {
  const hash = createHash('sha256');
  for await (const chunk of stream) hash.update(chunk);
  return hash.digest('hex');
}

/** Starts a worker for each system. Returns what each has handled, which fills as they work. */
export function startSystems(store) {
  const handled = { accounting: [], warehouse: [], records: [] };
  for (const [name, documents] of Object.entries(handled)) {
    store.work(name, async (delivery) => {
      const digest = await digestOf(delivery.part('scan.pdf').stream());
      documents.push({ ...delivery.properties, digest });
    });
  }

  // The forward and the acknowledgement commit together. The scan is neither read nor stored again.
  async function sign(delivery, { connection }) {
    const signed = {
      json: { ...(await delivery.json()), signedBy: 'the hub' },
      properties: delivery.properties,
      parts: [{ name: 'scan.pdf', data: delivery.part('scan.pdf') }],
    };
    await store.publish('doc.signed', signed, { connection });
  }
  store.work('signing', sign, { transactional: true });
  return handled;
}
