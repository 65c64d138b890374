import { randomUUID } from "node:crypto";
import { nextTurn } from "@keelson/session";
import type { Database } from "./database.ts";

/** A session, and the last commit that its writer made. */
export interface Progress {
  readonly sessionNumber: number;
  readonly seq: number;
}

/** The sessions, of those that a renewal asked about, that are still this owner's and have all their commits. */
type Intact = ReadonlySet<number>;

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
  /** On the clock of `performance.now()`. The lease runs from a later moment, so it lasts at least until then. */
  validUntil = 0;
  readonly #line: Database;
  readonly #onEvicted: () => void;
  #running: Promise<unknown> = Promise.resolve();
  #next: { readonly asked: Progress[]; readonly renewal: Promise<Intact> } | undefined;

  /** @param line Has one connection, whose end tells other processes that this one has died. */
  constructor(line: Database, onEvicted: () => void) {
    this.#line = line;
    this.#onEvicted = onEvicted;
  }

  async register(): Promise<void> {
    const { leaseMs } = this.#line.settings;
    this.validUntil = performance.now() + leaseMs;
    await this.#line.query(REGISTER, [this.id, leaseMs]);
    // Claims and commits need this row, so they can only ever reach the store that it was written to.
    await this.#line.confirm();
  }

  /** Joins the next renewal. One runs at a time, and serves all who asked while the last one ran. */
  renew(progress?: Progress): Promise<Intact> {
    if (!this.#next) {
      const asked: Progress[] = [];
      const renewal = this.#running.then(nextTurn).then(() => {
        this.#next = undefined;
        return this.#renew(asked);
      });
      this.#running = renewal.catch(() => {});
      this.#next = { asked, renewal };
    }
    if (progress) this.#next.asked.push(progress);
    return this.#next.renewal;
  }

  async #renew(asked: readonly Progress[]): Promise<Intact> {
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
    this.validUntil = validUntil;
    return new Set(row?.intact);
  }
}
