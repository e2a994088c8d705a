// Stores with very many topics or holders, written as rows: a call for each would take minutes.

type Query = (sql: string) => Promise<unknown>;

export const BODY_BYTES = 10;
export const RETAINED_PER_TOPIC = 3;
/** Above any id that a test's own calls give out before. */
const FIRST_HOLDER = 100;
const ROWS_PER_INSERT = 5_000;
const DAY = 86_400_000;

const upTo = (count: number) => Array.from({ length: count }, (_, n) => n);
const idOf = (message: number) => `X'01${message.toString(16).padStart(30, '0')}'`;

async function insert(query: Query, target: string, count: number, rowOf: (n: number) => unknown[]) {
  for (let start = 0; start < count; start += ROWS_PER_INSERT) {
    const rows = upTo(Math.min(ROWS_PER_INSERT, count - start)).map((n) => `(${rowOf(start + n).join()})`);
    await query(`INSERT INTO spoolgc_${target} VALUES ${rows.join()}`);
  }
}

function addHolders(query: Query, count: number, of: (n: number) => { kind; name; topic?; removed? }) {
  return insert(
    query,
    'holders (id, kind, name, live_name, topic, settings, revision, created_at)',
    count,
    (n) => {
      const { kind, name, topic, removed } = of(n);
      const names = [kind, name, removed ? undefined : name, topic, '{}'];
      return [FIRST_HOLDER + n, ...names.map((text) => (text ? `'${text}'` : 'NULL')), 0, 0];
    },
  );
}

interface Contents {
  messages: number;
  /** Each keeps the same number of messages. */
  holders: number;
  /** The holders of a message follow on from this one. */
  firstHolderOf(message: number): number;
  fanOut: number;
  state: 'queued' | 'held';
  topicOf(message: number): string;
}

/** A day old, a millisecond apart, with the logs folded. */
async function addMessages(
  query: Query,
  { messages, holders, firstHolderOf, fanOut, state, topicOf }: Contents,
) {
  const start = Date.now() - DAY;
  await insert(query, 'spool (id, state, topic, size, created_at, properties, parts)', messages, (n) => [
    ...[idOf(n), "'stored'", `'${topicOf(n)}'`, BODY_BYTES, start + n, "'{}'", `'[[${BODY_BYTES}]]'`],
  ]);
  await insert(query, 'parts', messages, (n) => [idOf(n), 0, 0, `X'${'78'.repeat(BODY_BYTES)}'`]);
  await insert(query, 'refcount_totals', messages, (n) => [idOf(n), fanOut, 1]);
  const references = 'refs (message_id, holder_id, state, available_at, is_local, size, created_at)';
  await insert(query, references, messages * fanOut, (row) => {
    const n = Math.floor(row / fanOut);
    const holder = FIRST_HOLDER + firstHolderOf(n) + (row % fanOut);
    return [idOf(n), holder, `'${state}'`, start + n, 0, BODY_BYTES, start + n];
  });
  const each = (messages * fanOut) / holders;
  await insert(query, 'usage_totals', holders, (n) => [FIRST_HOLDER + n, each, each * BODY_BYTES, 0]);
  await insert(query, 'usage_totals', 1, () => [0, messages, messages * BODY_BYTES, 0]);
}

/** Topics that retain a few messages each, well within their age and size. They were published to in turn. */
export async function manyTopics(query: Query, count: number, each = RETAINED_PER_TOPIC) {
  const settings = JSON.stringify({ retention: { age: 30 * DAY, bytes: 1_000_000 } });
  await insert(query, 'topics', count, (n) => [`'t${n}'`, `'${settings}'`, 0]);
  await addHolders(query, count, (n) => ({ kind: 'retention', name: `retention:t${n}`, topic: `t${n}` }));
  await addMessages(query, {
    messages: count * each,
    holders: count,
    firstHolderOf: (n) => n % count,
    fanOut: 1,
    state: 'held',
    topicOf: (n) => `t${n % count}`,
  });
}

export function setEveryRetention(query: Query, retention: { age?: number; bytes?: number }) {
  return query(`UPDATE spoolgc_topics SET settings = '${JSON.stringify({ retention })}'`);
}

/** Subscriptions of the topic "t", none of which has received any of its messages. */
export async function manySubscriptions(query: Query, count: number, messages: number) {
  await addHolders(query, count, (n) => ({ kind: 'subscription', name: `s${n}`, topic: 't' }));
  const contents = { messages, holders: count, fanOut: count, firstHolderOf: () => 0, topicOf: () => 't' };
  await addMessages(query, { ...contents, state: 'queued' });
}

/** Holds of one message each. */
export async function manyHolds(query: Query, count: number) {
  await addHolders(query, count, (n) => ({ kind: 'hold', name: `h${n}` }));
  const contents = {
    messages: count,
    holders: count,
    fanOut: 1,
    firstHolderOf: (n) => n,
    topicOf: () => 't',
  };
  await addMessages(query, { ...contents, state: 'held' });
}

export async function expireEveryReference(query: Query) {
  await query('UPDATE spoolgc_refs SET expires_at = available_at');
  await query('INSERT INTO spoolgc_deadlines SELECT expires_at, message_id, holder_id FROM spoolgc_refs');
}

/** Subscriptions that were removed, and as many holds that were released. */
export function manyPastHolders(query: Query, count: number) {
  return addHolders(query, 2 * count, (n) =>
    n % 2 === 0 ? { kind: 'subscription', name: `s${n}`, removed: true } : { kind: 'hold', name: `h${n}` },
  );
}
