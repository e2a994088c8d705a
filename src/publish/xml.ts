import { isAscii } from 'node:buffer';
import { quoted } from '../core/errors.js';
import libraries from '../core/libraries.cjs';
import { LIMITS } from '../core/limits.js';

const DECLARATION = /^<\?xml\s+version\s*=\s*\S+\s+encoding\s*=\s*["']([\w.-]+)["']/;
const DECLARATION_BYTES = 1024;

/** What the first bytes give away: a byte-order mark, or a `<` of two bytes. */
const STARTS = [
  ['efbbbf', 'utf-8'],
  ['fffe', 'utf-16le'],
  ['feff', 'utf-16be'],
  ['3c00', 'utf-16le'],
  ['003c', 'utf-16be'],
] as const;

function standardName(label: string): string {
  try {
    return new TextDecoder(label).encoding;
  } catch {
    throw new Error(`its encoding ${quoted(label)} is not known`);
  }
}

/** As XML 1.0 lays down in its appendix F. A sniffer for HTML would obey a `<meta>`, and pass bad bytes. */
function decode(body: Uint8Array): string {
  const start = Buffer.from(body.subarray(0, 3)).toString('hex');
  const evident = STARTS.find(([bytes]) => start.startsWith(bytes))?.[1];
  const head = new TextDecoder(evident).decode(body.subarray(0, DECLARATION_BYTES));
  const label = DECLARATION.exec(head)?.[1] ?? evident?.toUpperCase() ?? 'UTF-8';
  // Plain "UTF-16" leaves the order of bytes open.
  const encoding = evident === 'utf-16be' && /^utf-16$/i.test(label) ? evident : standardName(label);
  const agrees = evident ? encoding === evident : !encoding.startsWith('utf-16');
  try {
    // The decoder takes ASCII to mean Windows-1252.
    if (agrees && (!/ascii$/i.test(label) || isAscii(body)))
      return new TextDecoder(encoding, { fatal: true }).decode(body);
  } catch {
    // Refused below.
  }
  throw new Error(`it is not ${label} text${DECLARATION.test(head) ? ', as it declares' : ''}`);
}

/** Throws unless `body` is well-formed. */
export function checkXml(body: Uint8Array): void {
  const parser = new (libraries.saxes().SaxesParser)({ xmlns: true });
  parser.on('doctype', () => {
    throw new Error('a DOCTYPE is not allowed, since its entities would not be expanded');
  });
  // The parser looks for the namespace of each element through all those around it.
  let depth = 0;
  parser.on('opentag', () => {
    if (++depth > LIMITS.validatedDepth)
      throw new Error(`it nests deeper than ${LIMITS.validatedDepth} levels`);
  });
  parser.on('closetag', () => depth--);
  parser.write(decode(body)).close();
}
