// The store's index says when each session is due, so a session that waits costs the host nothing: there is one timer,
// for the earliest row.
//
// No wake is lost. A row is written by the commit that makes it true, and is never later than its work. A session
// that pauses here brings the timer forward. All else, such as a row of another process's, a session that was in use
// or a read that failed, is still in the index at the next scan, which reads every row that is due.
import { DUE_PREFIX, dueRow, type IndexRow } from "@keelson/session";
import type { Settings } from "./options.ts";
import { isResultRow } from "./session-driver.ts";
import { Alarm, MAX_DELAY_MS } from "./timing.ts";

const PAGE_SIZE = 256;
/** However slow the store, scanning it takes at most about one part in this many of the host's time. */
const REST_FACTOR = 20;

/** What a scheduler works for. */
export interface Scheduled {
  /** Starts on a session that is due. Resolves once it has a slot. */
  wake(id: string): Promise<void>;
  /** Called at each scan. */
  poll(): Promise<void>;
}

/** Wakes the sessions of a store when they are due. It keeps the process alive until `stop`. */
export class Scheduler {
  readonly #settings: Settings;
  readonly #host: Scheduled;
  readonly #nextScan: Alarm;
  readonly #nextRow: Alarm;
  /** The earliest time that has rung and whose rows are still to be read. */
  #rungAt: number | undefined;
  #catchingUp = false;
  #migrated = false;
  #stopped = false;

  constructor(settings: Settings, host: Scheduled) {
    this.#settings = settings;
    this.#host = host;
    this.#nextScan = new Alarm(settings.clock, () => void this.#scan());
    this.#nextRow = new Alarm(settings.clock, (at) => void this.#catchUp(at));
    void this.#scan();
  }

  /** Says that the index has a row for this time. */
  expect(at: number): void {
    if (!this.#stopped && at < (this.#nextRow.at ?? Number.POSITIVE_INFINITY)) this.#nextRow.set(at);
  }

  stop(): void {
    this.#stopped = true;
    this.#nextScan.set(undefined);
    this.#nextRow.set(undefined);
  }

  async #scan(): Promise<void> {
    const { repo, clock, scanMs } = this.#settings;
    const spentMs = await this.#reporting(async () => {
      if (!this.#migrated) await repo.migrate();
      this.#migrated = true;
      const startedAt = clock.now();
      await this.#host.poll();
      return clock.now() - startedAt + (await this.#wakeFrom(0));
    });
    // A machine that slept during a scan would otherwise put the next one off for hours.
    const restMs = Math.max(scanMs, Math.min(spentMs * REST_FACTOR, MAX_DELAY_MS));
    if (!this.#stopped) this.#nextScan.set(clock.now() + restMs);
  }

  async #catchUp(at: number): Promise<void> {
    this.#rungAt = Math.min(at, this.#rungAt ?? at);
    if (this.#catchingUp) return;
    this.#catchingUp = true;
    while (this.#rungAt !== undefined) {
      const from = this.#rungAt;
      this.#rungAt = undefined;
      await this.#reporting(() => this.#wakeFrom(from));
    }
    this.#catchingUp = false;
  }

  /** Wakes the sessions that were due from a time until now, and expects the next. Gives the time spent reading. */
  async #wakeFrom(time: number): Promise<number> {
    const { repo, clock, concurrency, onResult } = this.#settings;
    const query = { prefix: DUE_PREFIX, from: dueRow(time, "").key, limit: PAGE_SIZE };
    let spentMs = 0;
    for (let cursor: Pick<IndexRow, "key" | "sessionId"> | undefined; !this.#stopped; ) {
      const startedAt = clock.now();
      const page = await repo.scanIndex({ ...query, cursor });
      const now = clock.now();
      spentMs += now - startedAt;
      const later = page.find(({ value }) => Number(value) > now);
      if (later) this.expect(Number(later.value));
      // A result that nobody is here to take is no work.
      const due = page.filter(({ key, value }) => Number(value) <= now && (onResult || !isResultRow(key)));
      const ids = [...new Set(due.map(({ sessionId }) => sessionId))];
      // One batch at a time waits for slots, so a new message never queues behind the whole backlog.
      while (ids.length > 0 && !this.#stopped)
        await Promise.all(ids.splice(0, concurrency).map(this.#host.wake));
      const last = page[PAGE_SIZE - 1];
      if (later || !last) break;
      cursor = { key: last.key, sessionId: last.sessionId };
    }
    return spentMs;
  }

  #reporting(work: () => Promise<number>): Promise<number> {
    return work().catch((error: unknown) => {
      if (!this.#stopped) this.#settings.report(error);
      return 0;
    });
  }
}
