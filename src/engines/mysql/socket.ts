import { connect, type Socket } from 'node:net';
import type { Connection, ConnectionOptions } from 'mysql2/promise';

/** By the settings of the connection that it was opened for. */
const sockets = new WeakMap<object, Socket>();

function openSocket({ host, port = 3306, socketPath, localAddress }: ConnectionOptions): Socket {
  if (socketPath) return connect(socketPath);
  const socket = connect({ host, port, localAddress, noDelay: true, keepAlive: true });
  // The driver tells TLS no IP address, and Node would then check the certificate against "localhost".
  return Object.assign(socket, { _host: host });
}

/** The options, with sockets that are opened here rather than by the driver, so that one can be ended at any time. */
export function withOwnSockets(
  options: ConnectionOptions,
  onOpen?: (socket: Socket) => void,
): ConnectionOptions {
  const given = options.stream as Socket | ((request: object) => Socket) | undefined;
  function stream(request: { config: object }): Socket {
    const socket = typeof given === 'function' ? given(request) : (given ?? openSocket(options));
    sockets.set(request.config, socket);
    onOpen?.(socket);
    return socket;
  }
  return { ...options, stream };
}

/** Destroying it ends the connection at once. The driver's own `destroy` leaves a query pending. */
export function socketOf(connection: Connection): Socket {
  return sockets.get(connection.config) as Socket;
}
