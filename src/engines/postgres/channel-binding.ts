import type { Client } from 'pg';
import { socketOf } from './session.js';

/**
 * pg binds a login to its TLS connection if the server offers that, but cannot insist. This cuts any other login
 * before the password is sent, and one that the server ends without proving that it knows the password.
 */
export function requireChannelBinding(client: Client): void {
  const { connection } = client;
  let isOffered = false;
  function refuse() {
    // The rest of the server's answer may have been read already.
    connection.removeAllListeners('readyForQuery');
    socketOf(client).destroy(new Error('the server offers no login with channel binding'));
  }
  connection.on('authenticationCleartextPassword', refuse).on('authenticationMD5Password', refuse);
  connection.on('authenticationSASL', ({ mechanisms }: { mechanisms: string[] }) => {
    isOffered = mechanisms.includes('SCRAM-SHA-256-PLUS');
    if (!isOffered) refuse();
  });
  connection.on('authenticationOk', () => {
    // pg clears its session once it has checked the server's proof.
    if (!isOffered || (client as Client & { saslSession?: unknown }).saslSession !== null) refuse();
  });
}
