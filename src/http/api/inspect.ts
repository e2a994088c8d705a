import { Type } from 'typebox';
import { LIST_ORDERS, LIST_STATES } from '../../admin/list.js';
import { REFCOUNT_STAGES } from '../../admin/refcounts.js';
import { parseExactObject } from '../../core/json.js';
import type { Filter } from '../../store/settings.js';
import type { Traffic } from '../traffic.js';
import { anyOf, type Api, BY_ID, BY_NAME, choice, count, flag, replies, text, time } from './schemas.js';

const PAGE = { limit: count('The most rows.'), after: text('The "next" of the page before.') };
const FILTER_TEXT = text('A filter on properties, as JSON.');

function filterOf(json: string | undefined): Filter | undefined {
  return json === undefined ? undefined : (parseExactObject(json, 'filter') as Filter);
}

/** The operator's questions. Each reply is the library's result. */
export function addInspection(api: Api, traffic: Traffic): void {
  api.get(
    '/report',
    {
      schema: {
        operationId: 'report',
        summary: 'Say what is stored, who holds it, and how the collector is doing',
        querystring: anyOf({ exact: flag('Scan the store now, however large it is.') }),
        response: replies('The report.', {
          messages: 'object',
          bytes: 'object',
          holders: 'array',
          alarms: 'array',
          collector: 'object',
        }),
      },
    },
    ({ store, query }) => store.report({ ...query }),
  );

  api.get(
    '/messages',
    {
      schema: {
        operationId: 'list',
        summary: 'List or search messages',
        querystring: anyOf({
          holder: Type.String(),
          topic: Type.String(),
          state: choice(LIST_STATES),
          filter: FILTER_TEXT,
          since: time('Published from this time on'),
          until: time('Published before this time'),
          order: choice(LIST_ORDERS),
          scanLimit: Type.Integer({ minimum: 1, description: 'The most messages to look through.' }),
          ...PAGE,
        }),
        response: replies('A page. The search is over when there is no "next".', {
          messages: 'array',
          next: 'string',
          scanned: 'integer',
          stoppedBy: 'string',
        }),
      },
    },
    ({ store, query }, reply) =>
      store.list({ ...query, filter: filterOf(query.filter), signal: traffic.signalFor(reply.raw) }),
  );

  api.get(
    '/messages/:id/why',
    {
      schema: {
        operationId: 'why',
        summary: 'Say who holds a message',
        params: BY_ID,
        response: replies('The explanation.', {
          id: 'string',
          stored: 'boolean',
          verdict: 'string',
          holders: 'array',
          steps: 'array',
        }),
      },
    },
    ({ store, params }) => store.why(params.id),
  );

  api.get(
    '/trace',
    {
      schema: {
        operationId: 'trace',
        summary: 'Say what happened to tracked messages',
        querystring: anyOf({ id: Type.String(), filter: FILTER_TEXT, ...PAGE }),
        response: replies('A page, newest first.', { messages: 'array', next: 'string', reason: 'string' }),
      },
    },
    ({ store, query }) => store.trace({ ...query, filter: filterOf(query.filter) }),
  );

  api.get(
    '/refcounts',
    {
      schema: {
        operationId: 'refcounts',
        summary: 'Read the reference counts',
        querystring: anyOf({
          stage: choice(REFCOUNT_STAGES),
          count: Type.Integer({ description: 'Only the messages with this many references.' }),
          ...PAGE,
        }),
        response: replies('A page, oldest first.', { rows: 'array', next: 'string' }),
      },
    },
    ({ store, query }) => store.refcounts({ ...query }),
  );

  api.get(
    '/suspended',
    {
      schema: {
        operationId: 'suspended',
        summary: 'List the deliveries that ran out of attempts',
        querystring: anyOf({ subscription: Type.String(), id: Type.String(), limit: PAGE.limit }),
        response: replies('Oldest first.', { suspended: 'array' }),
      },
    },
    async ({ store, query }) => ({ suspended: await store.suspended({ ...query }) }),
  );

  api.get(
    '/archives',
    {
      schema: {
        operationId: 'archives',
        summary: 'List the archives',
        response: replies('Each with its settings and its state.', { archives: 'array' }),
      },
    },
    async ({ store }) => ({ archives: await store.archive.list() }),
  );

  api.post(
    '/archives/:name/verify',
    {
      schema: {
        operationId: 'verifyArchive',
        summary: "Read an archive's whole folder, and look for damage",
        params: BY_NAME,
        body: anyOf({}),
        response: replies('What was found.', {
          ok: 'boolean',
          segments: 'integer',
          messages: 'integer',
          problems: 'array',
        }),
      },
    },
    ({ store, params }, reply) => store.archive.verify(params.name, { signal: traffic.signalFor(reply.raw) }),
  );
}
