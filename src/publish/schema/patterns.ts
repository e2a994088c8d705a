import { messageOf, quoted } from '../../core/errors.js';

const ANCHORS: Record<string, string> = { A: '^', Z: '$', z: '$' };

/** Without the unicode flag these would compile, and mean something else: `\p{L}`, `\h`, `[[:alpha:]]`. */
const MISREAD = /\\[^\W\dbBcdDfknrsStuvwWx]|\\[ux]\{|\[:\w+:\]/;

/** The same pattern, without the spellings of other engines that the unicode flag refuses. */
function respelled(pattern: string): string {
  return pattern.replace(
    /(\\[dsw]|\\p\{[^}]*\})-|\\(.)|\(\?P</gisu,
    (all, set?: string, escaped?: string) => {
      if (set !== undefined) return `${set}\\x2d`;
      if (escaped === undefined) return '(?<';
      return (
        ANCHORS[escaped] ??
        (/[a-z\d]/i.test(escaped) ? all : `\\u{${(escaped.codePointAt(0) ?? 0).toString(16)}}`)
      );
    },
  );
}

/** A schema's pattern: as the standard reads it, or failing that as Python, Java, PCRE or older JavaScript would. */
export function regExpOf(pattern: string): RegExp {
  const [, flags = '', rest = ''] = /^(?:\(\?([ims]+)\))?(.*)$/s.exec(pattern) ?? [];
  const readings: [string, string][] = [
    [pattern, 'u'],
    [respelled(rest), `${flags}u`],
  ];
  if (!MISREAD.test(rest.replaceAll('\\\\', ''))) readings.push([rest, flags]);
  let problem = '';
  for (const reading of readings) {
    try {
      return new RegExp(...reading);
    } catch (error) {
      problem = messageOf(error).replace(/^.*: /s, '');
    }
  }
  throw new Error(`the pattern ${quoted(pattern)} cannot be read: ${problem}`);
}
