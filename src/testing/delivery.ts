import { checkCount, checkFields, checkName } from '../core/arguments.js';
import { newId } from '../core/ids.js';
import { LIMITS } from '../core/limits.js';
import { perform } from '../db/steps.js';
import { Delivery } from '../delivery/delivery.js';
import { draftOf, type NewMessage } from '../publish/draft.js';
import { spoolRowOf } from '../publish/upload.js';
import type { NewMessageOf, TopicDelivery, TopicName, Undeclared } from '../types/declarations.js';

export interface DeliveryOptions {
  /** `test` by default. */
  subscription?: string;
  /** From 1. */
  attempt?: number;
}

/** Checks the message as `publish` does. The delivery belongs to no store, so no store can settle it. */
export async function createDelivery<D = Undeclared, Name extends TopicName<D> = TopicName<D>>(
  topic: Name,
  message: NewMessageOf<D, Name>,
  options: DeliveryOptions = {},
): Promise<TopicDelivery<D, Name>> {
  const { subscription = 'test', attempt = 1 } = checkFields(options, 'The options', [
    'subscription',
    'attempt',
  ]);
  checkName(topic, "The topic's name");
  checkName(subscription, "The subscription's name");
  checkCount(attempt, 'attempt');
  const draft = draftOf(message as NewMessage);
  try {
    await perform(draft.content.buffer(LIMITS.messageBytes + 1));
    draft.content.checkSize(LIMITS.messageBytes);
  } finally {
    draft.content.discard();
  }
  const parts = draft.content.copy();
  const row = spoolRowOf(draft, topic, Date.now());
  const found = { row, read: (partNo: number) => parts.slice(partNo, partNo + 1), weight: row.size };
  const lease = { storeKey: newId(), settings: {}, end: () => false };
  return new Delivery(found, subscription, attempt, lease) as TopicDelivery<D, Name>;
}
