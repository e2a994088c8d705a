import { connect, type Socket } from 'node:net';
import type { ConnectionOptions } from 'mysql2/promise';

/** Opened here rather than by the driver, so that one can be ended while it is still connecting. */
export function openSocket({ host, port = 3306, socketPath, localAddress }: ConnectionOptions): Socket {
  if (socketPath) return connect(socketPath);
  const socket = connect({ host, port, localAddress, noDelay: true, keepAlive: true });
  // The driver tells TLS no IP address, and Node would then check the certificate against "localhost".
  return Object.assign(socket, { _host: host });
}
