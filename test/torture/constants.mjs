/** Each with its topic. Only the HTTP consumer reads `gateway`. */
export const SUBSCRIPTIONS = {
  billing: 'shared',
  shipping: 'shared',
  mailer: 'single',
  archive: 'single',
  gateway: 'single',
};

/** Beside the ledger, once a short run has had its faults. */
export const HURRY_FILE = 'hurry';

export const API_TOKEN = 'the-token-of-the-fault-run';

/** In the run's folder. Each has the URL of a daemon for as long as that listens. */
export const DAEMON_FILES = ['daemon-1', 'daemon-2'];

export const RETENTION = { topic: 'single', age: 3_000 };

/** It adds its one argument to the table `effects`. */
export const ACTIVATION = 'note_effect';
