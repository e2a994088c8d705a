import { createHash } from 'node:crypto';

export const digestOf = (bytes) => createHash('sha1').update(bytes).digest('hex');

/** Every message of the fault run has the digest of all its parts as a property. */
export async function isIntact(message) {
  const parts = await Promise.all(message.parts.map((part) => part.bytes()));
  return digestOf(Buffer.concat(parts)) === message.properties.digest;
}
