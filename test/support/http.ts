import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import { startCli, type CliOptions } from './cli.js';
import { waitFor } from './wait.js';

/** Unlike fetch, this can send any Host. */
export function request(
  url: string,
  headers = {},
  method = 'GET',
): Promise<{ status: number; body: string }> {
  return new Promise((resolve, reject) => {
    get(url, { headers, method, agent: false }, (response) => {
      text(response).then((body) => resolve({ status: response.statusCode, body }), reject);
    }).on('error', reject);
  });
}

/** A daemon that runs every second and listens on a free port of loopback. */
export async function startListeningDaemon(store: string, args: string[] = [], options: CliOptions = {}) {
  const daemon = startCli(['daemon', '--schedule', '* * * * * *', '--listen', '0', ...args], {
    store,
    ...options,
  });
  const url = await waitFor(() => /"url":"([^"]+)"/.exec(daemon.stderr)?.[1]);
  const statusOf = async (path: string, headers = {}) => (await request(url + path, headers)).status;
  return { daemon, url, statusOf };
}
