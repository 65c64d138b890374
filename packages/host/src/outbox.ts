// Hands a session's results to `onResult`, one at a time. The store is listed once, and later results are known from
// their events. Only their ids are kept in memory.
//
// A new result is offered before any retry, so those that are refused hold up no other. Results that have been
// refused equally often share one backoff. An older result has been refused at least as often as a newer one, so each
// such group is a stretch of the outbox, and its last `seq` is enough to find it again. There are ten groups at most.
//
// No result is lost. One leaves the store only when `onResult` has returned for it, and whatever is forgotten here
// is offered again as a new one.
import { earliest } from "@keelson/core/internal";
import { type AgentHarness, type Clock, listOutbox, readFromOutbox } from "@keelson/runtime";
import type { ResultHandler } from "./options.ts";
import { FAILURES_TO_MAX_DELAY, isOver, retryAt } from "./timing.ts";

/** When the refused results up to a `seq`, and after those of the group before, are offered again. */
export interface OutboxBackoff {
  readonly through: number;
  readonly failures: number;
  readonly at: number;
}

interface Group extends OutboxBackoff {
  through: number;
  readonly runIds: string[];
}

interface OutboxOptions {
  readonly onResult: ResultHandler;
  readonly onError: (error: unknown) => void;
  readonly hasStopped: () => boolean;
  readonly clock: Clock;
  readonly previous: readonly OutboxBackoff[];
}

/** The outbox of one open session. */
export class Outbox {
  readonly #harness: AgentHarness;
  readonly #options: OutboxOptions;
  /** The results that have not been offered, oldest first. */
  #new = new Set<string>();
  /** Oldest first. */
  #groups: Group[];
  /** Until the store has been listed, the last `seq` of which no event will tell. */
  #unlistedThrough: number | undefined;

  constructor(harness: AgentHarness, options: OutboxOptions) {
    this.#harness = harness;
    this.#options = options;
    this.#groups = options.previous.map((backoff) => ({ ...backoff, runIds: [] }));
    this.#unlistedThrough = harness.session.lastSeq;
  }

  /** What the next opening goes on from. */
  get backoffs(): OutboxBackoff[] {
    return this.#groups.map(({ through, failures, at }) => ({ through, failures, at }));
  }

  /** When a refused result is next offered. */
  get retryAt(): number | undefined {
    return earliest(this.#groups.map(({ at }) => at));
  }

  /** Whether `deliver` has anything to do. */
  hasWork(now: number): boolean {
    const isUnlisted = this.#unlistedThrough !== undefined;
    return isUnlisted || this.#new.size > 0 || this.#groups.some(({ at }) => isOver(at, now));
  }

  /** Says that a run has ended, whose result may be in the outbox. */
  add(runId: string): void {
    this.#new.add(runId);
  }

  /** Offers the new results, and the refused ones that are due. One call at a time. */
  async deliver(): Promise<void> {
    if (this.#unlistedThrough !== undefined) await this.#list(this.#unlistedThrough);
    const now = this.#options.clock.now();
    const due = this.#groups.filter(({ at }) => isOver(at, now));
    this.#groups = this.#groups.filter(({ at }) => !isOver(at, now));
    await this.#offerNew();
    for (const { runIds, failures } of due) {
      for (const runId of runIds) {
        await this.#offer(runId, failures);
        await this.#offerNew();
      }
    }
  }

  async #list(through: number): Promise<void> {
    const neverOffered: string[] = [];
    for (const { runId, seq } of await listOutbox(this.#harness.session)) {
      if (seq > through) break;
      (this.#groups.find((group) => seq <= group.through)?.runIds ?? neverOffered).push(runId);
    }
    this.#groups = this.#groups.filter(({ runIds }) => runIds.length > 0);
    this.#new = new Set([...neverOffered, ...this.#new]);
    this.#unlistedThrough = undefined;
  }

  async #offerNew(): Promise<void> {
    for (const runId of this.#new) {
      this.#new.delete(runId);
      await this.#offer(runId, 0);
    }
  }

  async #offer(runId: string, failures: number): Promise<void> {
    const { onResult, onError, hasStopped } = this.#options;
    const { session } = this.#harness;
    if (hasStopped()) return;
    let found: Awaited<ReturnType<typeof readFromOutbox>>;
    try {
      found = await readFromOutbox(session, runId);
      if (!found || hasStopped()) return;
      await onResult(found.result, session.id);
      await this.#harness.acknowledgeResult(runId);
    } catch (error) {
      // What stopped the harness is for the caller of `drive` to report.
      if (hasStopped()) return;
      const group = this.#groupFor(Math.min(failures + 1, FAILURES_TO_MAX_DELAY));
      group.runIds.push(runId);
      group.through = Math.max(group.through, found?.seq ?? 0);
      onError(error);
    }
  }

  #groupFor(failures: number): Group {
    let group = this.#groups.find((other) => other.failures === failures);
    if (!group) {
      group = { through: 0, failures, at: retryAt(failures, this.#options.clock), runIds: [] };
      this.#groups = [...this.#groups, group].sort((a, b) => b.failures - a.failures);
    }
    return group;
  }
}
