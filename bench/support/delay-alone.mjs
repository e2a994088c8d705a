// A proxy that holds back what clients send, so that each round trip takes longer. It tells its parent its port.
import { connect, createServer } from 'node:net';

const [targetPort, delay] = process.argv.slice(2).map(Number);

// Timers tick in whole milliseconds, and spinning would take a core from the contenders. So it takes short naps.
const NAP_MS = 0.2;
const neverSet = new Int32Array(new SharedArrayBuffer(4));
const waiting = [];

function later(action) {
  if (waiting.push({ due: performance.now() + delay, action }) === 1) setImmediate(runDue);
}

function runDue() {
  Atomics.wait(neverSet, 0, 0, Math.min(NAP_MS, waiting[0].due - performance.now()));
  while (waiting[0]?.due <= performance.now()) waiting.shift().action();
  if (waiting.length > 0) setImmediate(runDue);
}

const listener = createServer({ noDelay: true }, (client) => {
  const server = connect({ host: '127.0.0.1', port: targetPort, noDelay: true });
  client.on('data', (chunk) => later(() => server.write(chunk)));
  client.on('close', () => later(() => server.end()));
  client.on('error', () => server.destroy());
  server.on('error', () => client.destroy());
  server.pipe(client);
}).listen(0, '127.0.0.1', () => process.send(listener.address().port));

process.on('disconnect', () => process.exit());
