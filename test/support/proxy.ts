// The benchmarks use this file too, so it imports nothing from vitest.
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { changeAddress, connectionOptions } from './mysql-address.js';

// A MySQL packet is a length of three bytes, a sequence number and the payload.
const HEADER_BYTES = 4;
const COM_QUERY = 3;
/** COM_QUIT, COM_STMT_SEND_LONG_DATA and COM_STMT_CLOSE. */
const UNANSWERED_COMMANDS = [1, 24, 25];
const QUIT_PACKET = Buffer.from([1, 0, 0, 0, 1]);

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

/** A faulty network on loopback, in front of the test server at a mysql:// address. Needs plain text, not TLS. */
export async function startProxy(address: string): Promise<Proxy> {
  const { host, port: firstPort } = connectionOptions(address);
  let targetPort = firstPort;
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
    let replyDropped = false;

    function forward(packet: Buffer) {
      if (replyDropped || server.destroyed) return;
      server.write(packet);
      if (beginsRoundTrip(packet)) roundTrips++;
      const onDropped = commitsToDrop.length > 0 && endsInCommit(packet) && commitsToDrop.shift();
      if (!onDropped) return;
      replyDropped = true;
      // Cutting at the first reply could stop a query of several statements before its COMMIT.
      // The server reads this only after the last of them, and then hangs up.
      server.end(QUIT_PACKET);
      server.once('close', () => {
        client.destroy();
        onDropped();
      });
    }

    onPackets(client, (packet) => relay(() => forward(packet)));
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
function onPackets(socket: Socket, handle: (packet: Buffer) => void) {
  let unread = Buffer.alloc(0);
  socket.on('data', (chunk: Buffer) => {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= HEADER_BYTES) {
      const size = HEADER_BYTES + unread.readUIntLE(0, 3);
      if (unread.length < size) return;
      handle(unread.subarray(0, size));
      unread = unread.subarray(size);
    }
  });
}

// Only a command's first packet has the sequence number 0.
function beginsRoundTrip(packet: Buffer): boolean {
  return packet[HEADER_BYTES - 1] === 0 && !UNANSWERED_COMMANDS.includes(packet.readUInt8(HEADER_BYTES));
}

function endsInCommit(packet: Buffer): boolean {
  return (
    packet[HEADER_BYTES] === COM_QUERY &&
    /\bCOMMIT(;.*END)?[\s;]*$/i.test(packet.subarray(-64).toString('latin1'))
  );
}
