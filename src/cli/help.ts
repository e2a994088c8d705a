import { fitted, widthOf, wrap } from './wrap.js';

export const STORE_NOTE = 'Without --store, the store is SPOOLGC_STORE, or else ./spoolgc.db.';

/** Help is read by a person even through a pipe. */
export function helpWidth(): number {
  const width = widthOf();
  return width === Infinity ? 80 : Math.min(width, 110);
}

export function examplesInWords(examples: string[]): string {
  return ['Examples:', ...examples.flatMap((example) => fitted(`  ${example}`, helpWidth()))].join('\n');
}

/** The commands that can follow `path`, under their headings. */
export function overview(
  path: string,
  describe: string,
  sections: Record<string, { usage: string; describe: string }[]>,
): string {
  const width = helpWidth();
  const nameOf = ({ usage }: { usage: string }) => usage.replace(/ .*/, '');
  const margin =
    4 +
    Math.max(
      ...Object.values(sections)
        .flat()
        .map((one) => nameOf(one).length),
    );
  const lists = Object.entries(sections).flatMap(([heading, commands]) => [
    '',
    `${heading}:`,
    ...commands.flatMap((one) =>
      wrap(one.describe, width - margin).map(
        (line, index) => (index === 0 ? `  ${nameOf(one)}` : '').padEnd(margin) + line,
      ),
    ),
  ]);
  const more = wrap(`For a command's arguments and examples, run ${path} <command> --help.`, width);
  return [`${path} <command>`, '', ...wrap(`${describe}.`, width), ...lists, '', ...more].join('\n');
}
