import { Type } from 'typebox';
import { LIST_ORDERS, LIST_STATES } from '../../admin/list.js';
import { REFCOUNT_STAGES } from '../../admin/refcounts.js';
import { parseFilter } from '../filter.js';
import type { Traffic } from '../traffic.js';
import {
  optionalFields,
  type Api,
  BY_ID,
  BY_NAME,
  choice,
  count,
  flag,
  replies,
  text,
  time,
} from './schemas.js';

const PAGE = { limit: count('The most rows.'), after: text('The "next" of the page before.') };
const FILTER_TEXT = text('A filter on properties, as JSON.');

/** The operator's questions. Each reply is the library's result. */
export function addInspection(api: Api, traffic: Traffic): void {
  api.get(
    '/report',
    {
      schema: {
        operationId: 'report',
        summary: 'Say what is stored, who holds it, and how the collector is doing',
        querystring: optionalFields({ exact: flag('Scan the store now, however large it is.') }),
        response: replies('The report.', {
          messages: 'object',
          bytes: 'object',
          holders: 'object[]',
          alarms: 'object[]',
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
        querystring: optionalFields({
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
          messages: 'object[]',
          next: 'string',
          scanned: 'integer',
          stoppedBy: 'string',
        }),
      },
    },
    ({ store, query }, reply) =>
      store.list({ ...query, filter: parseFilter(query.filter), signal: traffic.signalFor(reply.raw) }),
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
          holders: 'object[]',
          steps: 'string[]',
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
        querystring: optionalFields({ id: Type.String(), filter: FILTER_TEXT, ...PAGE }),
        response: replies('A page, newest first.', {
          messages: 'object[]',
          next: 'string',
          reason: 'string',
        }),
      },
    },
    ({ store, query }) => store.trace({ ...query, filter: parseFilter(query.filter) }),
  );

  api.get(
    '/refcounts',
    {
      schema: {
        operationId: 'refcounts',
        summary: 'Read the reference counts',
        querystring: optionalFields({
          stage: choice(REFCOUNT_STAGES),
          count: Type.Integer({ description: 'Only the messages with this many references.' }),
          ...PAGE,
        }),
        response: replies('A page, oldest first.', { rows: 'object[]', next: 'string' }),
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
        querystring: optionalFields({ subscription: Type.String(), id: Type.String(), limit: PAGE.limit }),
        response: replies('Oldest first.', { suspended: 'object[]' }),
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
        response: replies('Each with its settings and its state.', { archives: 'object[]' }),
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
        body: optionalFields({}),
        response: replies('What was found.', {
          ok: 'boolean',
          segments: 'integer',
          messages: 'integer',
          problems: 'object[]',
        }),
      },
    },
    ({ store, params }, reply) => store.archive.verify(params.name, { signal: traffic.signalFor(reply.raw) }),
  );
}
