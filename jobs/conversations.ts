import { collectConversations } from '../src/broker/collect-conversations.js';
import type { Job } from './job.js';

/** Ends conversations that have timed out, and deletes those that are over. */
export const conversations: Job = {
  name: 'conversations',
  run: async (run) => ({ collected: await collectConversations(run) }),
};
