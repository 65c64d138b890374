// The store's index says when each session is due, so a session that waits costs the host nothing: one timer is for
// the earliest row, and another for the next scan.
//
// No wake is lost. A row is written by the commit that makes it true, and is never later than its work. A session
// that pauses here brings the timer forward. All else, such as a row of another process's, a session that was in use
// or a read that failed, is still in the index at the next scan, which reads all the work that is due.
//
// A timer that rings before its time shows that the clock has been set back. The rows of the next few minutes, as the
// clock had them before, are then woken at once, and each session sees for itself whether its wait is over.
import { DUE_PREFIX, dueRow, type IndexQuery, type IndexRow } from "@keelson/session";
import type { Settings } from "./options.ts";
import { OUTBOX_PREFIX, UNTOLD_PREFIX } from "./session-driver.ts";
import { Alarm, MAX_DELAY_MS, ScanPace } from "./timing.ts";

const PAGE_SIZE = 256;
/** A timer can ring a little early by itself. */
const CLOCK_STEP_MS = 1000;
/** The rows of all outboxes lie together, before this key. */
const AFTER_OUTBOXES = `${OUTBOX_PREFIX.slice(0, -1)}0`;

/** Wakes the sessions of a store when they are due. It keeps the process alive until `stop`. */
export class Scheduler {
  readonly #settings: Settings;
  readonly #wake: (id: string) => Promise<void>;
  readonly #nextScan: Alarm;
  readonly #nextRow: Alarm;
  readonly #pace = new ScanPace();
  readonly #retries: (() => Promise<void>)[] = [];
  /** The earliest time that has rung and whose rows are still to be read. */
  #rungAt: number | undefined;
  #catchingUp = false;
  #migrated = false;
  #stopped = false;

  /** @param wake Starts on a session that is due. Resolves once it has a slot. */
  constructor(settings: Settings, wake: (id: string) => Promise<void>) {
    this.#settings = settings;
    this.#wake = wake;
    this.#nextScan = new Alarm(settings.clock, (at) => void this.#scan(this.#horizon(at)), "poll");
    this.#nextRow = new Alarm(settings.clock, (at) => void this.#catchUp(at));
    void this.#scan();
  }

  /** Says that the index has a row for this time. */
  expect(at: number): void {
    if (!this.#stopped && at < (this.#nextRow.at ?? Number.POSITIVE_INFINITY)) this.#nextRow.set(at);
  }

  /** Has a session whose backoff is over ask for a slot. They ask one at a time, so that no message queues behind them all. */
  async retry(wake: () => Promise<void>): Promise<void> {
    if (this.#retries.push(wake) > 1) return;
    for (; this.#retries.length > 0 && !this.#stopped; this.#retries.shift()) await this.#retries[0]?.();
  }

  stop(): void {
    this.#stopped = true;
    this.#nextScan.set(undefined);
    this.#nextRow.set(undefined);
  }

  async #scan(horizon = 0): Promise<void> {
    const { repo, clock, scanMs, onWait } = this.#settings;
    const spentMs = await this.#reporting(async () => {
      if (!this.#migrated) await repo.migrate();
      this.#migrated = true;
      const dueMs = await this.#wakeFrom(dueFrom(0), horizon);
      return dueMs + (onWait ? await this.#wakeFrom({ prefix: UNTOLD_PREFIX }, horizon) : 0);
    });
    const restMs = Math.max(scanMs, this.#pace.restAfter(spentMs));
    if (!this.#stopped) this.#nextScan.set(clock.now() + restMs);
  }

  async #catchUp(at: number): Promise<void> {
    this.#rungAt = Math.min(at, this.#rungAt ?? at);
    if (this.#catchingUp) return;
    this.#catchingUp = true;
    while (this.#rungAt !== undefined) {
      const from = this.#rungAt;
      this.#rungAt = undefined;
      await this.#reporting(() => this.#wakeFrom(dueFrom(from), this.#horizon(from)));
    }
    this.#catchingUp = false;
  }

  /** Up to when rows count as due, whatever the clock says, now that a timer for this time has rung. */
  #horizon(rungFor: number): number {
    return this.#settings.clock.now() < rungFor - CLOCK_STEP_MS ? rungFor + MAX_DELAY_MS : 0;
  }

  /** Wakes the sessions of some rows as far as those are due, and expects the next. Gives the time spent reading. */
  async #wakeFrom(rows: IndexQuery, horizon: number): Promise<number> {
    const { repo, clock, concurrency, onResult } = this.#settings;
    const isWork = ({ key }: IndexRow) => onResult || !key.startsWith(OUTBOX_PREFIX);
    let start = rows;
    let spentMs = 0;
    while (!this.#stopped) {
      const startedAt = clock.now();
      const page = await repo.scanIndex({ ...start, prefix: rows.prefix, limit: PAGE_SIZE });
      spentMs += clock.now() - startedAt;
      const now = Math.max(clock.now(), horizon);
      const later = page.find(({ value }) => Number(value) > now);
      if (later) this.expect(Number(later.value));
      const due = page.filter((row) => Number(row.value) <= now && isWork(row));
      const ids = [...new Set(due.map(({ sessionId }) => sessionId))];
      // One batch at a time waits for slots, so a new message never queues behind the whole backlog.
      while (ids.length > 0 && !this.#stopped) await Promise.all(ids.splice(0, concurrency).map(this.#wake));
      const last = page[PAGE_SIZE - 1];
      if (later || !last) break;
      // Results that nobody is here to take stay for good, so they are stepped over and not read.
      start = isWork(last)
        ? { cursor: { key: last.key, sessionId: last.sessionId } }
        : { from: AFTER_OUTBOXES };
      // The rows of sessions that are stalled wake nothing, so any number of pages could be read in one turn.
      await clock.nextTurn?.();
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

function dueFrom(time: number): IndexQuery {
  return { prefix: DUE_PREFIX, from: dueRow(time, "").key };
}
