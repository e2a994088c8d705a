import { Type } from 'typebox';
import { checkOneOrAll } from '../../core/arguments.js';
import { sumOf } from '../../core/collections.js';
import type { SuspendedSelection } from '../../delivery/suspended.js';
import type { Store } from '../../open-store.js';
import type { Traffic } from '../traffic.js';
import {
  optionalFields,
  type Api,
  BY_ID,
  BY_NAME,
  duration,
  FILTER,
  flag,
  replies,
  text,
  time,
} from './schemas.js';
import { subscriptionNamed } from './settings.js';

const force = flag('Without this nothing changes, and the reply says what would.');
const FIGURES = {
  dryRun: flag('True if nothing was changed.'),
  messages: 'integer',
  bytes: 'integer',
} as const;

const MOST_COUNTED = 10_000;

async function suspendedFigures(store: Store, { all, ...query }: SuspendedSelection) {
  checkOneOrAll(query.id, all, 'message');
  const found = await store.suspended({ ...query, limit: MOST_COUNTED + 1 });
  const more = found.splice(MOST_COUNTED).length > 0;
  return { messages: found.length, bytes: sumOf(found, ({ size }) => size), more };
}

async function cancelFigures(store: Store, id: string, only: string | undefined) {
  if (only !== undefined) await subscriptionNamed(store, only);
  const found = await store.why(id);
  const subscriptions = found.holders
    .filter(({ kind, name }) => kind === 'subscription' && name === (only ?? name))
    .map(({ name, state }) => ({ name, state }));
  return { id: found.id, stored: found.stored, subscriptions };
}

/** The calls that remove messages or deliver them again. Each gives only its figures, unless it is forced. */
export function addActions(api: Api, traffic: Traffic): void {
  for (const [verb, done, summary] of [
    ['resume', 'resumed', 'Make suspended deliveries due again'],
    ['discard', 'discarded', 'Drop suspended deliveries'],
  ] as const) {
    api.post(
      `/suspended/${verb}`,
      {
        schema: {
          operationId: `${verb}Suspended`,
          summary,
          body: optionalFields({
            subscription: Type.String(),
            id: Type.String(),
            all: flag('In place of an id.'),
            force,
          }),
          response: replies('The figures, or how many it took.', {
            ...FIGURES,
            more: flag('True if there are more than were counted.'),
            [done]: 'integer',
          }),
        },
      },
      async ({ store, body: { force, ...selection } }) => ({
        dryRun: !force,
        ...(await (force ? store[verb](selection) : suspendedFigures(store, selection))),
      }),
    );
  }

  api.post(
    '/messages/:id/cancel',
    {
      schema: {
        operationId: 'cancel',
        summary: 'Withdraw a message',
        params: BY_ID,
        body: optionalFields({ subscription: text('Left out, it means all.'), force }),
        response: replies('The subscriptions that have it, or the outcome for each.', {
          dryRun: FIGURES.dryRun,
          stored: 'boolean',
          subscriptions: 'object[]',
          cancelled: 'integer',
        }),
      },
    },
    async ({ store, params: { id }, body: { force, subscription } }) => ({
      dryRun: !force,
      ...(await (force ? store.cancel(id, { subscription }) : cancelFigures(store, id, subscription))),
    }),
  );

  api.post(
    '/subscriptions/:name/replay',
    {
      schema: {
        operationId: 'replay',
        summary: 'Give a subscription stored messages again',
        params: BY_NAME,
        body: optionalFields({
          since: time('Published from this time on'),
          until: time('Published before this time'),
          filter: FILTER,
          id: Type.String(),
          force,
        }),
        response: replies('The figures.', { ...FIGURES, replayed: 'integer', skipped: 'object' }),
      },
    },
    async ({ store, params, body }) => ({ dryRun: !body.force, ...(await store.replay(params.name, body)) }),
  );

  api.post(
    '/subscriptions/:name/unsubscribe',
    {
      schema: {
        operationId: 'unsubscribe',
        summary: 'Remove a subscription, and drop its backlog',
        params: BY_NAME,
        body: optionalFields({ force }),
        response: replies('Its backlog, or how much was dropped.', {
          ...FIGURES,
          name: 'string',
          dropped: 'integer',
        }),
      },
    },
    async ({ store, params: { name }, body }) => {
      if (body.force) return { dryRun: false, ...(await store.unsubscribe(name, body)) };
      const { messages, bytes } = await subscriptionNamed(store, name);
      return { dryRun: true, name, messages, bytes };
    },
  );

  api.post(
    '/holders/:name/drop',
    {
      schema: {
        operationId: 'drop',
        summary: "Shed a holder's backlog",
        params: BY_NAME,
        body: optionalFields({
          olderThan: duration('Those that it has had for longer'),
          all: flag('In place of olderThan.'),
          force,
        }),
        response: replies('The figures. "freed" counts what nothing else keeps.', {
          ...FIGURES,
          freed: 'object',
        }),
      },
    },
    async ({ store, params, body }) => ({ dryRun: !body.force, ...(await store.drop(params.name, body)) }),
  );

  api.post(
    '/purge',
    {
      schema: {
        operationId: 'purge',
        summary: 'Delete the messages that nothing holds',
        body: optionalFields({
          budget: duration('No new batch begins after this long, 30 s by default'),
          force,
        }),
        response: replies('The figures.', {
          ...FIGURES,
          complete: flag('False if some garbage may be left.'),
        }),
      },
    },
    ({ store, body: { force, budget } }, reply) =>
      store.purge({
        dryRun: !force,
        budget: budget ?? (force ? '30s' : undefined),
        signal: traffic.signalFor(reply.raw),
      }),
  );
}
