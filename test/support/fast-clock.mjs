// Preloaded, it puts the clock of a process ten minutes ahead.
import { fakeDate } from './fake-date.mjs';

const realNow = Date.now;
fakeDate(() => realNow() + 600_000);
