import { setImmediate } from 'node:timers/promises';
import type { ConnectionAdapter } from '../../db/connection.js';
import type { Outcome } from '../../db/database.js';
import { adapter, adapterOf, has, notOpen, type Run } from './adapter.js';

interface PrismaTransaction {
  $queryRawUnsafe(text: string, ...values: unknown[]): PromiseLike<unknown>;
  $executeRawUnsafe(text: string, ...values: unknown[]): PromiseLike<number>;
}

interface PrismaError {
  code?: string;
  meta?: { driverAdapterError?: { cause?: { originalCode?: string; originalMessage?: string } } };
}

const PRISMA_TRANSACTION_ENDED = 'P2028';

/** The driver's error inside one of Prisma's, whose own message may quote the call. */
function driverErrorOf({ code, meta }: PrismaError): Error {
  const { originalCode = code, originalMessage } = meta?.driverAdapterError?.cause ?? {};
  return Object.assign(new Error(originalMessage ?? `Prisma failed with ${code ?? 'no code'}`), {
    code: originalCode,
    errno: Number(originalCode) || undefined,
  });
}

/** The client of an interactive Prisma transaction, as a call's `connection`. */
export const fromPrisma = adapterOf('fromPrisma', (tx: PrismaTransaction): ConnectionAdapter => {
  const refusal = () => notOpen('Prisma', 'prisma.$transaction(...)');
  const run: Run = async (text, values, returnsRows) => {
    // A transaction's client is the whole client less a few methods, such as this one.
    if (!has(tx, '$queryRawUnsafe') || has(tx, '$connect')) throw refusal();
    // Prisma batches the statements of one tick. If one fails, those behind it resolve without having run.
    await setImmediate();
    try {
      return returnsRows
        ? { rows: (await tx.$queryRawUnsafe(text, ...values)) as Outcome['rows'], affected: 0 }
        : { rows: [], affected: await tx.$executeRawUnsafe(text, ...values) };
    } catch (thrown) {
      const error = Object(thrown) as PrismaError;
      throw error.code === PRISMA_TRANSACTION_ENDED ? refusal() : driverErrorOf(error);
    }
  };
  return adapter(tx, run, (Object(tx) as { _activeProvider?: string })._activeProvider);
});
