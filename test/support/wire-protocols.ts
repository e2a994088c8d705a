/** What a proxy has to know of the packets that one client sends. Each is shown to it once, in order. */
export interface Protocol {
  /** Infinity while too little of it has come. */
  sizeOfFirst(unread: Buffer): number;
  awaitsReply(packet: Buffer): boolean;
  endsInCommit(packet: Buffer): boolean;
  readonly goodbye: Buffer;
}

// A MySQL packet is a length of three bytes, a sequence number and the payload.
const HEADER_BYTES = 4;
const COM_QUERY = 3;
/** COM_QUIT, COM_STMT_SEND_LONG_DATA and COM_STMT_CLOSE. */
const UNANSWERED_COMMANDS = [1, 24, 25];

const MYSQL: Protocol = {
  sizeOfFirst: (unread) => (unread.length < HEADER_BYTES ? Infinity : HEADER_BYTES + unread.readUIntLE(0, 3)),
  // Only a command's first packet has the sequence number 0.
  awaitsReply: (packet) =>
    packet[HEADER_BYTES - 1] === 0 && !UNANSWERED_COMMANDS.includes(packet[HEADER_BYTES]),
  endsInCommit: (packet) =>
    packet[HEADER_BYTES] === COM_QUERY &&
    /\bCOMMIT(;.*END)?[\s;]*$/i.test(packet.subarray(-64).toString('latin1')),
  goodbye: Buffer.from([1, 0, 0, 0, 1]),
};

/** A message is a letter, a length of four bytes and the payload. Those that open a connection have no letter. */
function postgres(): Protocol {
  const letterOf = (packet: Buffer) => String.fromCharCode(packet[0]);
  const textsOf = (packet: Buffer) => packet.toString('latin1', 5, 100).split('\0');
  const prepared = new Map<string, string>();
  let bound: string | undefined;
  return {
    sizeOfFirst(unread) {
      if (unread.length < 5) return Infinity;
      return unread[0] === 0 ? unread.readInt32BE(0) : 1 + unread.readInt32BE(1);
    },
    awaitsReply: (packet) => 'QS'.includes(letterOf(packet)),
    endsInCommit(packet) {
      const [letter, [first, second]] = [letterOf(packet), textsOf(packet)];
      if (letter === 'P') prepared.set(first, second);
      if (letter === 'B') bound = prepared.get(second);
      return letter === 'Q' ? first === 'COMMIT' : letter === 'S' && bound === 'COMMIT';
    },
    goodbye: Buffer.from('X\0\0\0\x04'),
  };
}

export function protocolOf(address: string): Protocol {
  return address.startsWith('postgres') ? postgres() : MYSQL;
}
