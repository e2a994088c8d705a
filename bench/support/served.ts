import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { Agent, type IncomingMessage, request } from 'node:http';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { json, text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { waitFor } from '../../test/support/wait.js';
import { newFolder, type Bed } from './beds.js';
import { peakMegabytes } from './peak-memory.mjs';

export const CLI = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
const TOKEN = 'the-token-of-the-benchmark';
/** So that no job runs beside what is measured. */
const HARDLY_EVER = '0 0 29 2 *';

export type Daemon = Awaited<ReturnType<typeof startDaemon>>;

/** `spoolgc daemon` with its API, in a process of its own, and a client that keeps its connections. */
export async function startDaemon(bed: Bed) {
  const tokens = join(newFolder(), 'tokens');
  writeFileSync(tokens, TOKEN, { mode: 0o600 });
  const options = ['--schedule', HARDLY_EVER, '--listen', '0', '--api-token-file', tokens];
  const child = spawn(process.execPath, [CLI, 'daemon', ...options, '--store', bed.address]);
  const exited = once(child, 'close');
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);
  let log = '';
  child.stderr.on('data', (chunk) => (log += chunk));
  const [, url] = await waitFor(() => {
    if (child.exitCode !== null) throw new Error(log);
    return /"url":"(.*?)"/.exec(log);
  });
  const agent = new Agent({ keepAlive: true });

  async function send(path: string, body?: string | Readable): Promise<IncomingMessage> {
    const type = body instanceof Readable ? 'application/octet-stream' : 'application/json';
    const headers = { authorization: `Bearer ${TOKEN}`, ...(body && { 'content-type': type }) };
    const sent = request(new URL(`/v1${path}`, url), { method: body ? 'POST' : 'GET', headers, agent });
    if (body instanceof Readable) body.pipe(sent);
    else sent.end(body);
    const [reply] = await once(sent, 'response');
    if (reply.statusCode !== 200) throw new Error(`${path}: ${await text(reply)}`);
    return reply;
  }

  return {
    send,
    // eslint-disable-next-line @typescript-eslint/no-explicit-any -- raw replies
    post: async (path: string, fields: object): Promise<any> =>
      json(await send(path, JSON.stringify(fields))),
    peakMegabytes: () => peakMegabytes(child.pid),
    async close() {
      agent.destroy();
      child.kill('SIGTERM');
      await exited;
      process.off('exit', kill);
    },
  };
}
