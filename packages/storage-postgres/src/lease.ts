import { randomUUID } from "node:crypto";
import { nextTurn } from "@keelson/session";
import type { OwnerRows, Progress } from "./owner-rows.ts";

/** The time that a process's leases go by. Setting the machine's clock does not change it. */
export interface LeaseClock {
  elapsedMs(): number;
  /** Resolves once the I/O that is due has been heard. */
  nextTurn(): Promise<void>;
  /** Calls back again and again, without keeping the process alive. Returns a function that stops it. */
  every(intervalMs: number, callback: () => void): () => void;
}

/** The real one. */
export const processClock: LeaseClock = {
  elapsedMs: () => performance.now(),
  nextTurn,
  every(intervalMs, callback) {
    const timer = setInterval(callback, intervalMs).unref();
    return () => clearInterval(timer);
  },
};

/** The sessions, of those that a renewal asked about, that are still this owner's and have all their commits. */
type Intact = ReadonlySet<number>;

/** One row of `owners`. Once another process has deleted that row, the lease is over for good. */
export class Lease {
  readonly id = randomUUID();
  readonly #rows: OwnerRows;
  readonly #clock: LeaseClock;
  readonly #onEvicted: () => void;
  /** The server counts from a later moment, so the lease lasts at least until then. */
  #validUntil = 0;
  #running: Promise<unknown> = Promise.resolve();
  #next: { readonly asked: Progress[]; readonly renewal: Promise<Intact> } | undefined;

  constructor(rows: OwnerRows, clock: LeaseClock, onEvicted: () => void) {
    this.#rows = rows;
    this.#clock = clock;
    this.#onEvicted = onEvicted;
  }

  /** Whether it is known to last beyond this moment. */
  get lasts(): boolean {
    return this.#clock.elapsedMs() < this.#validUntil;
  }

  async register(): Promise<void> {
    this.#validUntil = this.#clock.elapsedMs() + this.#rows.leaseMs;
    await this.#rows.register(this.id);
    // Claims and commits need this row, so they can only ever reach the store that it was written to.
    await this.#rows.confirm();
  }

  /** Joins the next renewal. One runs at a time, and serves all who asked while the last one ran. */
  renew(progress?: Progress): Promise<Intact> {
    if (!this.#next) {
      const asked: Progress[] = [];
      const renewal = this.#running.then(this.#clock.nextTurn).then(() => {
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
    const validUntil = this.#clock.elapsedMs() + this.#rows.leaseMs;
    const intact = await this.#rows.renew(this.id, asked);
    // The row is also missing from a store that was made again.
    if (!intact) await this.#rows.confirm().finally(this.#onEvicted);
    this.#validUntil = validUntil;
    return new Set(intact);
  }
}
