// The benchmarks use this file too, so it imports nothing from vitest.
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { changeAddress } from './mysql-address.js';
import { protocolOf, type Protocol } from './wire-protocols.js';

export interface Proxy {
  /** The target's address, with the proxy's host and port. */
  address: string;
  port: number;
  /** How many commands have been sent that wait for a reply. A query of several statements is one. */
  roundTrips(): number;
  /** Keeps connections open but forwards nothing, not even a close, until thaw(). */
  freeze(): void;
  thaw(): void;
  /** Destroys every connection. New ones are still accepted. */
  cut(): void;
  /** Lets the next query that ends in COMMIT run, then cuts its connection with no reply, and resolves. */
  dropNextCommitReply(): Promise<void>;
  /** Sends new connections to another port. */
  retarget(port: number): void;
  close(): Promise<void>;
}

/** A faulty network on loopback, in front of the test server at this address. Needs plain text, not TLS. */
export async function startProxy(address: string): Promise<Proxy> {
  const url = new URL(address);
  const host = url.hostname.replace(/^\[|\]$/g, '');
  let targetPort = Number(url.port);
  const sockets = new Set<Socket>();
  const commitsToDrop: (() => void)[] = [];
  let roundTrips = 0;
  let heldBack: (() => void)[] | undefined;

  function relay(action: () => void) {
    if (heldBack) heldBack.push(action);
    else action();
  }

  function link(client: Socket) {
    const server = connect({ host, port: targetPort, allowHalfOpen: true, noDelay: true });
    const protocol = protocolOf(address);
    let replyDropped = false;

    function forward(packet: Buffer) {
      if (replyDropped || server.destroyed) return;
      server.write(packet);
      if (protocol.awaitsReply(packet)) roundTrips++;
      const onDropped = protocol.endsInCommit(packet) && commitsToDrop.shift();
      if (!onDropped) return;
      replyDropped = true;
      // Cutting at the first reply could stop a query of several statements before its COMMIT.
      // The server reads this only after the last of them, and then hangs up.
      server.end(protocol.goodbye);
      server.once('close', () => {
        client.destroy();
        onDropped();
      });
    }

    onPackets(client, protocol, (packet) => relay(() => forward(packet)));
    server.on('data', (chunk) => relay(() => replyDropped || client.write(chunk)));
    relayClose(client, server);
    relayClose(server, client);
  }

  function relayClose(from: Socket, to: Socket) {
    sockets.add(from);
    from.on('end', () => relay(() => to.end()));
    from.on('error', () => relay(() => to.destroy()));
    from.on('close', () => sockets.delete(from));
  }

  function cut() {
    for (const socket of sockets) socket.destroy();
  }

  // Half-open, or Node would answer a client's FIN even while frozen.
  const listener = createServer({ allowHalfOpen: true, noDelay: true }, link).listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const { port } = listener.address() as AddressInfo;

  return {
    address: changeAddress(address, { host: `127.0.0.1:${port}` }),
    port,
    roundTrips: () => roundTrips,
    cut,
    freeze() {
      heldBack ??= [];
    },
    thaw() {
      const actions = heldBack ?? [];
      heldBack = undefined;
      for (const action of actions) action();
    },
    dropNextCommitReply: () => new Promise((resolve) => commitsToDrop.push(resolve)),
    retarget(newPort) {
      targetPort = newPort;
    },
    close() {
      cut();
      return new Promise((resolve) => listener.close(() => resolve()));
    },
  };
}

// TCP may split or join packets anywhere.
function onPackets(socket: Socket, protocol: Protocol, handle: (packet: Buffer) => void) {
  let unread = Buffer.alloc(0);
  socket.on('data', (chunk: Buffer) => {
    unread = Buffer.concat([unread, chunk]);
    for (let size; (size = protocol.sizeOfFirst(unread)) <= unread.length;) {
      handle(unread.subarray(0, size));
      unread = unread.subarray(size);
    }
  });
}
