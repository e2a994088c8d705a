// Everything on the page is built with this tag, which makes nodes and text: no markup is ever made from data.

import htm from './lib/htm.js';
import { createContext, h } from './lib/preact.js';

export const html = htm.bind(h);

/** What every view of a store has: its latest `status`, the operator's `token`, `act` and `changes`. */
export const Page = createContext();
