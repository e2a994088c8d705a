import { tmpdir } from 'node:os';
import { scratchFolder } from '../../test/support/scratch.js';

/** A rehearsal shows only that the scenarios work, so its servers are small and its commits are not durable. */
export const isRehearsal = process.argv.includes('--rehearse');

export const dataFolder = isRehearsal ? scratchFolder() : tmpdir();
