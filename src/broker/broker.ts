import { joined, type WriteOptions } from '../db/connection.js';
import { setPaused } from '../delivery/pause.js';
import type { Context } from '../store/context.js';
import type { MessageType } from '../store/message-types.js';
import { activate, enable, type ActivateOptions, type Activation } from './activation.js';
import type { Definitions } from './catalogue.js';
import {
  begin,
  end,
  listConversations,
  send,
  type BeginOptions,
  type Conversation,
  type ConversationMessage,
  type EndOptions,
} from './conversations.js';
import {
  declareContract,
  declareRoute,
  declareService,
  declareType,
  removeDeclaration,
  type REMOVABLE,
} from './declarations.js';
import { listEvents, type BrokerEvent } from './events.js';
import { listRejected, takeRejected, type RejectedRow, type RejectedSelection } from './rejects.js';
import { readBrokerStatus, type BrokerStatus } from './status.js';

/** `store.broker`. The moving, calling and forwarding are done by the daemon, or by `startCollector`. */
export class Broker {
  readonly #store: Context;

  /** @internal */
  constructor(store: Context) {
    this.#store = store;
  }

  /** Installs the routines that are missing. Safe to repeat. */
  enable(): Promise<void> {
    return enable(this.#store.db);
  }

  async status(): Promise<BrokerStatus> {
    await this.#store.bookkeeping.tryCatchUp();
    return this.#store.db.snapshot(readBrokerStatus);
  }

  /** Has the daemon call a procedure, or run a statement, for each message of the subscription `name`. */
  activate(name: string, options: ActivateOptions = {}): Promise<Activation> {
    return activate(this.#store, name, options);
  }

  /** Stops the deliveries of a subscription. Says whether it was running. */
  pause(queue: string, options: WriteOptions = {}): Promise<boolean> {
    return setPaused(this.#store, queue, true, options);
  }

  resume(queue: string, options: WriteOptions = {}): Promise<boolean> {
    return setPaused(this.#store, queue, false, options);
  }

  messageType(name: string, options: Partial<MessageType> = {}): Promise<void> {
    return declareType(this.#store, name, options);
  }

  /** `messages` says, by message type, who may send it. */
  contract(name: string, messages: Definitions['contract']['messages']): Promise<void> {
    return declareContract(this.#store, name, messages);
  }

  service(name: string, options: { contracts?: string[] } = {}): Promise<void> {
    return declareService(this.#store, name, options);
  }

  /** Says that a service lives in the store at `address`. */
  route(service: string, address: string): Promise<void> {
    return declareRoute(this.#store, service, address);
  }

  remove(kind: (typeof REMOVABLE)[number], name: string): Promise<boolean> {
    return removeDeclaration(this.#store, kind, name);
  }

  /** Returns the initiator's handle. The target's comes with each message, as `properties.conversation`. */
  begin(options: BeginOptions, write?: WriteOptions): Promise<string> {
    return begin(this.#store, joined(options, write));
  }

  /** `sent` is false if the other side has ended, or the conversation has timed out. */
  send(
    conversation: string,
    message: ConversationMessage,
    options: WriteOptions = {},
  ): Promise<{ sent: boolean }> {
    return send(this.#store, conversation, message, options);
  }

  /** Tells the other side, and drops what this side has not read. Repeating it is harmless. */
  end(conversation: string, options: EndOptions = {}, write?: WriteOptions): Promise<boolean> {
    return end(this.#store, conversation, joined(options, write));
  }

  conversations(options: { limit?: number } = {}): Promise<Conversation[]> {
    return listConversations(this.#store, options);
  }

  /** The latest failures, newest first. */
  events(options: { limit?: number } = {}): Promise<BrokerEvent[]> {
    return listEvents(this.#store.db, options);
  }

  /** Rows of the inbox that could not be routed or validated. */
  rejected(options: { limit?: number } = {}): Promise<RejectedRow[]> {
    return listRejected(this.#store.db, options);
  }

  /** Puts rejected rows back at the end of the inbox, and says how many. */
  retryRejected(selection: RejectedSelection): Promise<number> {
    return takeRejected(this.#store.db, selection, true);
  }

  discardRejected(selection: RejectedSelection): Promise<number> {
    return takeRejected(this.#store.db, selection, false);
  }
}
