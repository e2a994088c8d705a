import { command } from '../command.js';
import { reportInWords } from '../report-text.js';

export const report = command({
  usage: 'report',
  describe: 'Show what is stored, who holds it, and how the collector is doing',
  examples: ['spoolgc report', 'spoolgc report --json'],
  async run(_, invocation) {
    await invocation.print(await (await invocation.store()).report(), (result) => [
      ...reportInWords(result),
      ...(result.owner ? [] : [invocation.next('daemon')]),
    ]);
  },
});
