// Hands one kind of item to its handler, one at a time: a session's results to `onResult`, or its questions to `onWait`.
// The store is listed once, and later items are known from their events. Only their ids are kept in memory.
//
// A new item is offered before any retry, so those that are refused hold up no other. Items that have been
// refused equally often share one backoff. An older item has been refused at least as often as a newer one, so each
// such group is a stretch of the outbox, and its last `seq` is enough to find it again. There are ten groups at most.
//
// No item is lost. One leaves the store only when its handler has returned for it, or when its question has ended, and
// whatever is forgotten here is offered again as a new one.
import { earliest } from "@keelson/core/internal";
import type { Clock, OutboxShelf } from "@keelson/runtime";
import { StoreFailed } from "@keelson/session";
import { FAILURES_TO_MAX_DELAY, isOver, retryAt } from "./timing.ts";

/** When the refused items up to a `seq`, and after those of the group before, are offered again. */
export interface OutboxBackoff {
  readonly through: number;
  readonly failures: number;
  readonly at: number;
}

interface Group extends OutboxBackoff {
  through: number;
  readonly ids: string[];
}

interface OutboxOptions {
  /** The session's last `seq` as the outbox is made. No event will tell of the items up to it. */
  readonly lastSeq: number;
  readonly onAdded: () => void;
  readonly onError: (error: unknown) => void;
  readonly hasStopped: () => boolean;
  readonly clock: Clock;
  readonly previous: readonly OutboxBackoff[];
}

/** An outbox of one open session. */
export class Outbox<Item> {
  readonly #shelf: OutboxShelf<Item>;
  readonly #handle: (item: Item) => unknown;
  readonly #options: OutboxOptions;
  /** The items that have not been offered, oldest first. */
  #new = new Set<string>();
  /** Oldest first. */
  #groups: Group[];
  /** Until the store has been listed, the last `seq` of which no event will tell. */
  #unlistedThrough: number | undefined;

  constructor(shelf: OutboxShelf<Item>, handle: (item: Item) => unknown, options: OutboxOptions) {
    this.#shelf = shelf;
    this.#handle = handle;
    this.#options = options;
    this.#groups = options.previous.map((backoff) => ({ ...backoff, ids: [] }));
    this.#unlistedThrough = options.lastSeq;
    shelf.follow((id) => {
      this.#new.add(id);
      options.onAdded();
    });
  }

  /** What the next opening goes on from. */
  get backoffs(): OutboxBackoff[] {
    return this.#groups.map(({ through, failures, at }) => ({ through, failures, at }));
  }

  /** When a refused item is next offered. */
  get retryAt(): number | undefined {
    return earliest(this.#groups.map(({ at }) => at));
  }

  /** Whether `deliver` has anything to do. */
  hasWork(now: number): boolean {
    const isUnlisted = this.#unlistedThrough !== undefined;
    return isUnlisted || this.#new.size > 0 || this.#groups.some(({ at }) => isOver(at, now));
  }

  /**
   * Offers the new items, and the refused ones that are due. One call at a time.
   * @throws StoreFailed if a new item could not be read. It keeps its place, since nobody has refused it.
   */
  async deliver(): Promise<void> {
    if (this.#unlistedThrough !== undefined) await this.#list(this.#unlistedThrough);
    const now = this.#options.clock.now();
    const due = this.#groups.filter(({ at }) => isOver(at, now));
    this.#groups = this.#groups.filter(({ at }) => !isOver(at, now));
    let outage = await this.#offerNew();
    for (const { ids, failures } of due) {
      for (const id of ids) {
        await this.#offer(id, failures);
        outage ??= await this.#offerNew();
      }
    }
    if (outage) throw outage;
  }

  async #list(through: number): Promise<void> {
    const neverOffered: string[] = [];
    for (const { id, seq } of await this.#shelf.list()) {
      if (seq > through) break;
      (this.#groups.find((group) => seq <= group.through)?.ids ?? neverOffered).push(id);
    }
    this.#groups = this.#groups.filter(({ ids }) => ids.length > 0);
    this.#new = new Set([...neverOffered, ...this.#new]);
    this.#unlistedThrough = undefined;
  }

  async #offerNew(): Promise<StoreFailed | undefined> {
    for (const id of this.#new) {
      this.#new.delete(id);
      const outage = await this.#offer(id, 0);
      if (!outage) continue;
      this.#new = new Set([id, ...this.#new]);
      return outage;
    }
    return undefined;
  }

  /** Gives the failure of the store that has kept a new item from being read. */
  async #offer(id: string, failures: number): Promise<StoreFailed | undefined> {
    const { onError, hasStopped } = this.#options;
    if (hasStopped()) return undefined;
    let found: Awaited<ReturnType<OutboxShelf<Item>["read"]>>;
    try {
      found = await this.#shelf.read(id);
      if (!found || hasStopped()) return undefined;
      await this.#handle(found.item);
      await this.#shelf.acknowledge(id);
    } catch (error) {
      // What stopped the harness is for the caller of `drive` to report.
      if (hasStopped()) return undefined;
      if (failures === 0 && !found && error instanceof StoreFailed) return error;
      const group = this.#groupFor(Math.min(failures + 1, FAILURES_TO_MAX_DELAY));
      group.ids.push(id);
      group.through = Math.max(group.through, found?.seq ?? 0);
      onError(error);
    }
    return undefined;
  }

  #groupFor(failures: number): Group {
    let group = this.#groups.find((other) => other.failures === failures);
    if (!group) {
      group = { through: 0, failures, at: retryAt(failures, this.#options.clock), ids: [] };
      this.#groups = [...this.#groups, group].sort((a, b) => b.failures - a.failures);
    }
    return group;
  }
}
