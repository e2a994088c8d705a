import type { Role } from '../admin/daemon-role.js';
import { readOwner } from '../admin/owner.js';
import { formatId, newId } from '../core/ids.js';
import { SECOND, sleep } from '../core/time.js';
import type { Database } from '../db/database.js';
import { onConflictKeep } from '../db/dialect.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { claimLease, giveUpLease, type Candidate } from './lease.js';
import { errorFields, type Logger } from './logger.js';

/** As long as the server takes to free the locks of a frozen owner, so that its successor meets none. */
const LEASE_DURATION = 16 * SECOND;
const RENEW_EVERY = 4 * SECOND;
const STANDBY_POLL = 0.5 * SECOND;

/** Without the row nobody could ever take the lease, and every daemon would stand by, looking healthy. */
function restoreLeaseRow(tx: Transaction): Steps<void> {
  return tx.insert(
    'spoolgc_store_owner (singleton, acquired_at, expires_at)',
    [[1, 0, 0]],
    onConflictKeep('spoolgc_store_owner', 'singleton'),
  );
}

/**
 * Competes for the lease that says which daemon runs the jobs.
 *
 * The database's clock decides when a lease is over. This process times only its own term, from before it
 * asked, so it stands down first. The lease only saves work: two collectors at once are safe.
 */
export class Ownership {
  role: Role = 'starting';
  private readonly candidate: Candidate;
  private term: AbortController | undefined;
  private termEnd: NodeJS.Timeout | undefined;

  constructor(
    private readonly db: Database,
    engineId: string,
    private readonly logger: Logger,
    /** Called when this daemon becomes the owner. The signal aborts when it no longer is. */
    private readonly onTerm: (term: AbortSignal) => void,
  ) {
    this.candidate = { engineId, incarnationId: newId() };
  }

  /** Takes, renews or waits for the lease until `stop` aborts. */
  async compete(stop: AbortSignal): Promise<void> {
    while (!stop.aborted) {
      try {
        await this.claim(stop);
      } catch (error) {
        if (this.role !== 'cut off')
          this.logger.error(errorFields(error), 'cannot reach the lease; trying on');
        this.role = 'cut off';
      }
      await sleep(this.role === 'owner' ? RENEW_EVERY : STANDBY_POLL, stop);
    }
    this.endTerm();
  }

  /** Lets a standby take over at once. */
  async resign(): Promise<void> {
    await this.db.autocommit((tx) => giveUpLease(tx, this.candidate));
  }

  private async claim(stop: AbortSignal): Promise<void> {
    const asked = performance.now();
    // A standby only reads until the lease is free, so it costs the cluster and the binary log nothing.
    const owner = this.term ? undefined : await this.db.read(readOwner);
    const mayTry = !owner || owner.incarnationId === formatId(this.candidate.incarnationId);
    if (
      mayTry &&
      !stop.aborted &&
      (await this.db.autocommit((tx) => claimLease(tx, this.candidate, LEASE_DURATION)))
    ) {
      this.holdTerm(asked + LEASE_DURATION - performance.now());
      return;
    }
    this.endTerm();
    if (mayTry && !stop.aborted) await this.db.autocommit(restoreLeaseRow);
    if (this.role !== 'standby') this.logger.info({ owner: owner?.engineId }, 'standing by');
    this.role = 'standby';
  }

  private holdTerm(remaining: number): void {
    clearTimeout(this.termEnd);
    this.termEnd = setTimeout(() => {
      this.logger.warn({}, 'the lease ran out before it could be renewed; standing down');
      this.endTerm();
      if (this.role === 'owner') this.role = 'starting';
    }, remaining);
    const { engineId, incarnationId } = this.candidate;
    if (this.role !== 'owner')
      this.logger.info({ engineId, incarnationId: formatId(incarnationId) }, 'running the jobs');
    this.role = 'owner';
    if (this.term) return;
    this.term = new AbortController();
    this.onTerm(this.term.signal);
  }

  private endTerm(): void {
    clearTimeout(this.termEnd);
    this.term?.abort();
    this.term = undefined;
  }
}
