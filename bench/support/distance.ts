import { fork } from 'node:child_process';
import { once } from 'node:events';
import { changeAddress } from '../../test/support/mysql-address.js';
import { connectMysql, mariaDb, mysqlBed, using, type Bed } from './beds.js';
import { median, timed } from './measure.js';

const PROBES = 100;

async function roundTrip(address: string, connections: number): Promise<number> {
  const times: number[] = [];
  const probe = () =>
    using(connectMysql(address), async (client) => {
      for (let n = 0; n < PROBES; n++) times.push(await timed(() => client.query('DO 0')));
    });
  await Promise.all(Array.from({ length: connections }, probe));
  return median(times);
}

/** Puts the server `delay` ms further away, through a proxy in a process of its own. */
export async function startDistance(delay: number) {
  const server = await mariaDb();
  const args = [server.port, delay].map(String);
  const child = fork(new URL('delay-alone.mjs', import.meta.url), args, { execArgv: [] });
  const [port] = await once(child, 'message');
  const far = (address: string) => changeAddress(address, { port: String(port) });
  return {
    bed: (near: Bed) => mysqlBed(far(near.address)),
    /** The ms that the proxy really adds to the median round trip, with so many connections busy. */
    async added(connections: number) {
      const through = await roundTrip(far(server.address), connections);
      if (through < delay) throw new Error(`A round trip through the proxy took only ${through} ms.`);
      return through - (await roundTrip(server.address, connections));
    },
    async close() {
      child.disconnect();
      await once(child, 'exit');
    },
  };
}
