import { archive } from './archive/index.js';
import { broker } from './broker/index.js';
import { cancel } from './cancel.js';
import { check } from './check.js';
import { compact } from './compact.js';
import { copy } from './copy.js';
import { daemon } from './daemon.js';
import { drop } from './drop.js';
import { events } from './events.js';
import { get } from './get.js';
import { hold } from './hold.js';
import { init } from './init.js';
import { list } from './list.js';
import { pause, resume } from './pause.js';
import { publish } from './publish.js';
import { purge } from './purge.js';
import { receive } from './receive.js';
import { refcounts } from './refcounts.js';
import { release } from './release.js';
import { replay } from './replay.js';
import { report } from './report.js';
import { run } from './run.js';
import { settings } from './settings.js';
import { ack, nack, renew } from './settle.js';
import { subscribe } from './subscribe.js';
import { subscriptions } from './subscriptions.js';
import { suspended } from './suspended.js';
import { topic } from './topic.js';
import { trace } from './trace.js';
import { unsubscribe } from './unsubscribe.js';
import { why } from './why.js';
import { work } from './work.js';

/** In the order of `--help`. */
export const COMMANDS = {
  'Set up': [init, subscribe, unsubscribe, topic, settings],
  'Send and receive': [publish, receive, work, ack, nack, renew, get],
  'Put things right': [suspended, replay, cancel, pause, resume],
  'Keep and delete': [hold, release, drop, archive, purge, daemon, run],
  Inspect: [report, subscriptions, list, why, trace, refcounts, check],
  Maintain: [compact, copy],
  'Call procedures and services': [broker, events],
};
