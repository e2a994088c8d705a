import { counted } from '../../core/units.js';
import type { CheckResult, Finding } from '../../index.js';
import { command } from '../command.js';
import { FOUND_DAMAGE } from '../errors.js';
import type { Invocation } from '../invocation.js';
import { flag } from '../options.js';
import { showProgress } from '../terminal.js';

function findingInWords({ kind, message, ids, count, repairable, remedy, loss }: Finding): string[] {
  const examples = ids.slice(0, 3).join(', ') + (count > 3 ? ', ...' : '');
  return [
    `  ${kind}: ${message}`,
    ...(ids.length > 0 ? [`    ${examples}`] : []),
    ...(remedy === undefined ? [] : [`    Repaired: ${remedy}.`]),
    ...(loss === undefined ? [] : [`    ${repairable ? '' : 'No repair is possible. '}${loss}`]),
  ];
}

function inWords({ ok, findings, messages }: CheckResult, invocation: Invocation): string[] {
  const examined = counted(messages, 'message');
  if (findings.length === 0) return [`No damage found in ${examined}.`];
  const isMendable = findings.some(({ repairable, repaired }) => repairable && !repaired);
  const verdict = ok
    ? 'Found damage, and repaired it'
    : isMendable
      ? 'Found damage'
      : 'Found damage that cannot be repaired';
  return [
    `${verdict} (${examined} examined).`,
    ...findings.flatMap(findingInWords),
    invocation.next(
      isMendable
        ? 'check --repair'
        : ok
          ? 'purge'
          : `why ${findings.find(({ repaired }) => !repaired)?.ids[0] ?? 'ID'}`,
    ),
  ];
}

export const check = command({
  usage: 'check',
  describe: 'Look for damage while the store is in use; exit 3 if any remains',
  examples: ['spoolgc check', 'spoolgc check --repair'],
  options: (parser) => parser.options({ repair: flag('Repair what can be repaired') }),
  async run({ repair }, invocation) {
    const result = await (
      await invocation.store()
    ).check({
      repair,
      onProgress: (examined, stored) => showProgress(examined, stored, counted(examined, 'message')),
    });
    await invocation.print(result, () => inWords(result, invocation));
    if (!result.ok) process.exitCode = FOUND_DAMAGE;
  },
});
