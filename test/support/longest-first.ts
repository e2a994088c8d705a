import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** Files that take far longer than their size suggests, which is all that a first run has to go by. */
const LONG = [
  'test/torture/torture.test.ts',
  'test/store/interrupted-calls.test.ts',
  'test/admin/copy.test.ts',
  'test/model/model.test.ts',
  'test/bench.test.ts',
  'test/broker/activation.test.ts',
  'test/delivery/workers.test.ts',
  'test/delivery/workers-killed.test.ts',
  'test/memory/faults.test.ts',
  'test/daemon/daemon.test.ts',
  'test/daemon/failover.test.ts',
  'test/daemon/lost-owner.test.ts',
  'test/http/dashboard.test.ts',
  'test/packaging/packaging.test.ts',
  'test/docs/getting-started.test.ts',
];

/** A long file that started last would run alone, with the other workers idle. */
export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const isLong = ({ moduleId }: TestSpecification) => Number(LONG.some((name) => moduleId.endsWith(name)));
    return (await super.sort(files)).toSorted((a, b) => isLong(b) - isLong(a));
  }
}
