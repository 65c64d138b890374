import { randomUUID } from "node:crypto";
import type { Database } from "./database.ts";

/** A session, and the last commit that its writer made. */
export interface Progress {
  readonly sessionNumber: number;
  readonly seq: number;
}

/** What one renewal found. */
export interface Renewal {
  /** The sessions, of those asked about, that are still this owner's and have all their commits. */
  readonly intact: ReadonlySet<number>;
  /** On the clock of `performance.now()`. The lease runs from a later moment, so it lasts at least until then. */
  readonly validUntil: number;
}

const REGISTER = `INSERT INTO owners (id, lease)
  SELECT $1, $2 * interval '1 ms' FROM evict_dead_owners(NULL), pg_advisory_lock_shared(lock_key($1))`;

/** It writes a row, so its commit flushes the log, and with it every commit before. */
const RENEW = `UPDATE owners SET renewed_at = clock_timestamp()
  FROM pg_advisory_lock_shared(lock_key($1)),
    (SELECT CASE WHEN NOT $2 THEN set_config('synchronous_commit', 'off', true) END OFFSET 0) flush (setting)
  WHERE id = $1
  RETURNING flush.setting, (
    SELECT coalesce(json_agg(asked.number), '[]') FROM unnest($3::bigint[], $4::bigint[]) asked (number, seq)
    WHERE (SELECT owner = $1 AND last_seq >= asked.seq FROM sessions WHERE number = asked.number)) AS intact`;

/** One row of `owners`. Once another process has deleted that row, the lease is over for good. */
export class Lease {
  readonly id = randomUUID();
  readonly #line: Database;
  readonly #onEvicted: () => void;
  #running: Promise<unknown> = Promise.resolve();
  #next: { readonly asked: Progress[]; readonly renewal: Promise<Renewal> } | undefined;

  /** @param line Has one connection, whose end tells other processes that this one has died. */
  constructor(line: Database, onEvicted: () => void) {
    this.#line = line;
    this.#onEvicted = onEvicted;
  }

  async register(): Promise<void> {
    await this.#line.query(REGISTER, [this.id, this.#line.settings.leaseMs]);
    // Claims and commits need this row, so they can only ever reach the store that it was written to.
    await this.#line.confirm();
  }

  /** Joins the next renewal. One runs at a time, and serves all who asked while the last one ran. */
  renew(progress?: Progress): Promise<Renewal> {
    if (!this.#next) {
      const asked: Progress[] = [];
      const renewal = this.#running.then(() => {
        this.#next = undefined;
        return this.#renew(asked);
      });
      this.#running = renewal.catch(() => {});
      this.#next = { asked, renewal };
    }
    if (progress) this.#next.asked.push(progress);
    return this.#next.renewal;
  }

  async #renew(asked: readonly Progress[]): Promise<Renewal> {
    const { leaseMs, durability } = this.#line.settings;
    const validUntil = performance.now() + leaseMs;
    const [row] = await this.#line.queryPatiently<{ intact: number[] }>(RENEW, [
      this.id,
      durability === "power",
      asked.map(({ sessionNumber }) => sessionNumber),
      asked.map(({ seq }) => seq),
    ]);
    if (!row) {
      // The row is also missing from a store that was made again.
      await this.#line.confirm().finally(this.#onEvicted);
    }
    return { intact: new Set(row?.intact), validUntil };
  }
}
