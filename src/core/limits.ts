export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

/** What callers may bring. A spool row at these limits still fits the smallest packet that is supported. */
export const LIMITS = {
  /** Bytes of UTF-8 in a name, a key or a content type. */
  nameBytes: 255,
  /** Bytes of a message's properties as JSON. */
  propertiesBytes: 128 * KiB,
  /** Levels of arrays and objects in the properties. */
  propertiesDepth: 32,
  partsPerMessage: 256,
  /** Bytes of all parts of a message, unless the store's settings say otherwise. */
  messageBytes: GiB,
  /** Messages in one `publishMany`, which is one transaction. */
  messagesPerPublish: 100_000,
  deliveriesPerReceive: 100_000,
  /** Bytes of a subscription's filter as JSON; every publish reads it. */
  filterBytes: 64 * KiB,
  /** Properties that a topic tracks, and characters in a value that is kept. */
  trackedProperties: 16,
  trackedValueLength: 1_000,
  /** Bytes of a body that is validated, or sent in a conversation. Either takes it whole. */
  validatedBytes: 32 * MiB,
  /** Levels of elements, or of arrays and objects, in a body that is validated. libxml2 allows as many. */
  validatedDepth: 256,
  /** Milliseconds that a schema may take over a body, and more for each KiB of it. Only a runaway comes near. */
  validationTime: 500,
  validationTimePerKiB: 1,
  schemaBytes: 256 * KiB,
  /** Characters kept of the error that failed a delivery or a job. */
  errorLength: 2_000,
} as const;

/** The smallest `max_allowed_packet` that is supported. */
export const SMALLEST_PACKET = MiB;

/** Parts are stored in pieces of this size; written out in hex, one fits the smallest packet. */
export const FRAGMENT_BYTES = 256 * KiB;

/** As much of an error's text as is stored. */
export function clipError(text: string): string {
  return text.slice(0, LIMITS.errorLength).toWellFormed();
}
