import type { Call } from '../db/procedures.js';
import { Delivery } from '../delivery/delivery.js';
import { isEnding, serviceTopic } from './dialog.js';

export const CALL_TOPIC = 'call:';

export async function callOf(delivery: Delivery): Promise<Call> {
  const [{ id, topic, properties }, body] = [delivery, await delivery.bytes()];
  const isOfService = topic.startsWith(serviceTopic(''));
  return {
    body,
    facts: {
      message_id: id,
      message_topic: topic,
      message_body: body,
      message_properties: JSON.stringify(properties),
      message_type: properties.messageType ?? null,
      conversation: isOfService ? properties.conversation : undefined,
    },
    isExplicit: topic.startsWith(CALL_TOPIC),
    isNotice: isOfService && isEnding(String(properties.messageType)),
  };
}
