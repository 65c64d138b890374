// Watching a session, or waiting for a result in it, never keeps it open. While it runs in this process its followers
// hear its harness. Otherwise one query for all sessions says which have changed, and only those are read.
//
// No change is missed. Reading a session, attaching its harness and releasing it take turns, so a follower never falls
// between two of them. A session's revision is taken before its view is opened, so a commit that the view lacks makes
// the next revision differ.
import { isDeepStrictEqual } from "node:util";
import { HarnessFault, type MissingIdentityInfo } from "@keelson/core";
import { type AgentHarness, type Clock, systemClock } from "@keelson/runtime";
import { type Repo, type Revision, SessionNotFound, StoreFailed } from "@keelson/session";
import { Mutex, Semaphore } from "async-mutex";
import type { FollowedSession, Follower, View } from "./follow.ts";
import type { HostWatch } from "./host.ts";
import { Alarm, ScanPace } from "./timing.ts";
import { type WatchSettings, watchLane } from "./watch.ts";

/** Bounds the files and connections that views take. */
const VIEWS_AT_ONCE = 16;
/** How many sessions one query asks about. Other work gets a turn before the next. */
const STAMPS_AT_ONCE = 500;
/** What is slow to read is read less often, so that following it takes about a fifth of the time at most. */
const REST_FACTOR = 4;
/** The longest rest that one query of a poll earns. A slower one has waited out an outage, which is over by then. */
const MAX_REST_PER_QUERY_MS = 2000;

/** What can be told of a session without opening it. */
export interface SessionStamp {
  /** Differs after each commit. A session that does not exist has none. */
  readonly revision: Revision;
  /** What it lacked when it was last driven. A blocked run commits nothing, so no view can tell. */
  readonly missing?: readonly MissingIdentityInfo[] | undefined;
}

/** The options of a `StoreFollower`. */
export interface StoreFollowerOptions {
  readonly repo: Repo;
  /** Hears of an outage, once, and of what a listener throws. */
  report(error: unknown, sessionId?: string): void;
  /** How often to look for changes while anything is followed. */
  readonly pollMs: number;
  /** A longer interval for sessions in which only a result is awaited, for an owner that calls `ended`. */
  readonly resultPollMs?: number;
  /** In place of `repo.revisions`. */
  stamps?(ids: readonly string[]): Promise<readonly SessionStamp[]>;
  /** Whether a read that failed so can succeed later. By default an outage or a fault can. */
  isTransient?(error: unknown): boolean;
  readonly clock?: Clock;
}

interface Followed {
  readonly id: string;
  readonly line: Mutex;
  readonly followers: Set<Follower>;
  /** Set while the session runs here. */
  harness?: AgentHarness | undefined;
  stamp: SessionStamp;
  /** The last `seq` that the followers were shown, unless they need showing again. */
  shownSeq?: number | undefined;
  /** Whether a view was opened, or is on its way, since `stamp` last changed. */
  checked?: boolean;
  /** The number of the last poll that passes it by. */
  restsUntil?: number;
  pace?: ScanPace;
  /** The reads that wait for the line. They will share a view. */
  reads?: { readonly jobs: ((view: View) => Promise<void>)[]; readonly done: Promise<void> } | undefined;
}

/** Follows the sessions of one store, for a host, a cluster's node or a server on a bare store. */
export class StoreFollower {
  readonly #options: StoreFollowerOptions;
  readonly #clock: Clock;
  readonly #sessions = new Map<string, Followed>();
  readonly #views = new Semaphore(VIEWS_AT_ONCE);
  /** Thousands of sessions may change at once. They wait here, where they keep no caller from a line or a view. */
  readonly #refreshes = new Semaphore(VIEWS_AT_ONCE / 2);
  readonly #alarm: Alarm;
  readonly #pace = new ScanPace(REST_FACTOR);
  #nextResultPollAt = 0;
  #polls = 0;
  #polling = false;
  #failing = false;
  #closed: Error | undefined;

  constructor(options: StoreFollowerOptions) {
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
    this.#alarm = new Alarm(this.#clock, () => void this.#poll(), "poll");
  }

  /** A snapshot of a lane, and every event after it. @throws SessionNotFound or LaneNotFound. */
  watch(id: string, lane: string, tail?: number, remote?: WatchSettings["remote"]): Promise<HostWatch> {
    const read: FollowedSession["read"] = (job) =>
      this.#onLine(id, async (followed) => {
        if (!followed.harness && !this.#closed) await this.#stamp([followed]);
        return this.#view(followed, job);
      });
    return watchLane({ ...this.session(id), read }, lane, {
      clock: this.#clock,
      report: this.#options.report,
      tail,
      remote,
    });
  }

  /** A session to read and follow, wherever it runs. */
  session(id: string): FollowedSession {
    return {
      id,
      read: (job) => this.#read(this.#find(id), job),
      follow: (follower) => {
        const followed = this.#find(id);
        followed.followers.add(follower);
        if (this.#closed) queueMicrotask(() => follower.end(this.#closed as Error));
        this.#schedule();
        return () => {
          followed.followers.delete(follower);
          this.#forgetIfUnneeded(followed);
        };
      },
    };
  }

  /** The session runs here from now on. */
  attach(harness: AgentHarness): Promise<void> {
    const { id } = harness.session;
    for (const type of ["run_end", "compaction_end"] as const) {
      harness.events.on(type, ({ result }) => {
        if (result) this.ended(id);
      });
    }
    return this.#onLine(id, (followed) => {
      followed.harness = harness;
      return this.#show(followed, { session: harness.session, harness });
    });
  }

  /** Closes a harness that was attached. What is still running is signalled, and recovered at the next opening. */
  release(harness: AgentHarness, missing?: SessionStamp["missing"]): Promise<void> {
    return this.#onLine(harness.session.id, async (followed) => {
      // After a fault, what the followers heard may differ from what was stored.
      const sound = await harness.inspectExecution().then(Boolean, () => false);
      Object.assign(followed, {
        shownSeq: undefined,
        checked: false,
        stamp: { revision: undefined, missing },
      });
      try {
        await harness.close();
        if (sound) followed.shownSeq = harness.session.lastSeq;
      } finally {
        followed.harness = undefined;
        for (const follower of followed.followers) follower.released?.();
      }
    });
  }

  /** Shows a session that runs elsewhere to its followers now, after `prepare` and with no other view in between. */
  protected show(id: string, prepare: (view: View) => Promise<void>): Promise<void> {
    return this.#onLine(id, (followed) =>
      this.#view(followed, async (view) => {
        if (view.harness) return;
        await prepare(view);
        await this.#show(followed, view);
      }),
    );
  }

  /** Has the next poll show a session, even if it has not changed. */
  protected showAgain(id: string): void {
    const followed = this.#sessions.get(id);
    if (followed) followed.shownSeq = undefined;
  }

  /** Has those who wait for a result in the session look for it now. */
  ended(id: string): void {
    for (const follower of this.#sessions.get(id)?.followers ?? []) follower.runEnded?.();
  }

  /** Ends every watch and wait in a session that has just been deleted. */
  deleted(id: string): void {
    const reason = new SessionNotFound(id, "deleted");
    for (const follower of this.#sessions.get(id)?.followers ?? []) follower.end(reason);
  }

  /** Lets the reads that are under way finish, and ends every watch and wait. */
  async close(reason: Error): Promise<void> {
    await Promise.all([...this.#sessions.values()].map(({ line }) => line.waitForUnlock()));
    this.#closed = reason;
    this.#alarm.set(undefined);
    for (const { followers } of this.#sessions.values())
      for (const follower of followers) follower.end(reason);
  }

  #schedule(restMs = 0): void {
    if (this.#closed || this.#polling || this.#sessions.size === 0 || this.#alarm.at !== undefined) return;
    this.#alarm.set(this.#clock.now() + Math.max(this.#options.pollMs, restMs));
  }

  /** Finds the followed sessions that have changed elsewhere, and starts showing them. It never rejects. */
  async #poll(): Promise<void> {
    const now = this.#clock.now();
    const { resultPollMs = 0 } = this.#options;
    const pollsResults = now >= this.#nextResultPollAt || now < this.#nextResultPollAt - resultPollMs;
    if (pollsResults) this.#nextResultPollAt = now + resultPollMs;
    const elsewhere = [...this.#sessions.values()].filter(
      ({ harness, followers }) =>
        !harness &&
        [...followers].some(({ runEnded, isMirrored }) => (runEnded ? pollsResults : !isMirrored)),
    );
    this.#polls++;
    this.#polling = true;
    let restMs = 0;
    try {
      const startedAt = performance.now();
      for (let start = 0; start < elsewhere.length && !this.#closed; start += STAMPS_AT_ONCE) {
        if (start > 0) await this.#clock.nextTurn?.();
        await this.#stamp(elsewhere.slice(start, start + STAMPS_AT_ONCE));
      }
      const longestMs = Math.ceil(elsewhere.length / STAMPS_AT_ONCE) * MAX_REST_PER_QUERY_MS;
      restMs = Math.min(this.#pace.restAfter(performance.now() - startedAt), longestMs);
      if (elsewhere.every(({ checked }) => checked)) this.#failing = false;
      for (const followed of elsewhere) this.#refresh(followed);
    } catch (error) {
      for (const followed of elsewhere) this.#failed(followed, followed.followers, error);
    }
    this.#polling = false;
    this.#schedule(restMs);
  }

  async #stamp(sessions: readonly Followed[]): Promise<void> {
    const { repo, stamps } = this.#options;
    const ids = sessions.map(({ id }) => id);
    const found = stamps ? await stamps(ids) : (await repo.revisions(ids)).map((revision) => ({ revision }));
    for (const [index, followed] of sessions.entries()) {
      const stamp = found[index] as SessionStamp;
      if (!isDeepStrictEqual(stamp.missing, followed.stamp.missing)) followed.shownSeq = undefined;
      const same = stamp.revision !== undefined && stamp.revision === followed.stamp.revision;
      if (!same || followed.shownSeq === undefined) followed.checked = false;
      followed.stamp = stamp;
    }
  }

  #refresh(followed: Followed): void {
    if (followed.checked || this.#polls <= (followed.restsUntil ?? 0)) return;
    followed.checked = true;
    const isNeeded = () => !followed.harness && followed.followers.size > 0 && !this.#closed;
    const show = async (view: View) => {
      const startedAt = performance.now();
      if (view.session.lastSeq !== followed.shownSeq) await this.#show(followed, view);
      followed.pace ??= new ScanPace(REST_FACTOR);
      const restMs = followed.pace.restAfter(performance.now() - startedAt);
      followed.restsUntil = this.#polls + Math.floor(restMs / this.#options.pollMs);
    };
    const refresh = async () => {
      if (isNeeded()) await this.#onLine(followed.id, async () => isNeeded() && this.#view(followed, show));
    };
    this.#refreshes
      .runExclusive(refresh)
      .catch((error: unknown) => this.#failed(followed, followed.followers, error));
  }

  /** All who wait for a result look for it at the same moment, and a view for each would cost far more than the look. */
  #read<T>(followed: Followed, job: (view: View) => Promise<T>): Promise<T> {
    if (!followed.reads) {
      const jobs: ((view: View) => Promise<void>)[] = [];
      const done = this.#onLine(followed.id, () => {
        followed.reads = undefined;
        return this.#view(followed, async (view) => {
          for (const next of jobs) await next(view);
        });
      });
      followed.reads = { jobs, done };
    }
    const { jobs, done } = followed.reads;
    return new Promise<T>((resolve, reject) => {
      jobs.push((view) => job(view).then(resolve, reject));
      done.catch(reject);
    });
  }

  async #view<T>(followed: Followed, job: (view: View) => Promise<T>): Promise<T> {
    const { harness } = followed;
    if (harness && !this.#closed) return job({ session: harness.session, harness });
    return this.#views.runExclusive(async () => {
      if (this.#closed) throw this.#closed;
      // The view of a first follower is what later changes are told from.
      const isFirst = followed.followers.size === 0;
      if (isFirst) followed.checked = true;
      const session = await this.#options.repo.open(followed.id, { readOnly: true });
      if (isFirst) followed.shownSeq = session.lastSeq;
      return job({ session, missing: followed.stamp.missing }).finally(() => session.close());
    });
  }

  async #show(followed: Followed, view: View): Promise<void> {
    followed.shownSeq = view.session.lastSeq;
    const look = (follower: Follower) =>
      follower.look(view).catch((error) => this.#failed(followed, [follower], error));
    await Promise.all([...followed.followers].map(look));
  }

  /** An outage is ridden out: the followers are shown the session once it is over. */
  #failed(followed: Followed, followers: Iterable<Follower>, error: unknown): void {
    const { isTransient = isOutage, report } = this.#options;
    if (!isTransient(error)) {
      for (const follower of followers) follower.end(error as Error);
      return;
    }
    followed.shownSeq = undefined;
    if (!this.#failing && !this.#closed) report(error);
    this.#failing = true;
  }

  #onLine<T>(id: string, job: (followed: Followed) => Promise<T>): Promise<T> {
    const followed = this.#find(id);
    return followed.line.runExclusive(() => job(followed)).finally(() => this.#forgetIfUnneeded(followed));
  }

  #find(id: string): Followed {
    const followed = this.#sessions.get(id) ?? {
      id,
      line: new Mutex(),
      followers: new Set(),
      stamp: { revision: undefined },
    };
    this.#sessions.set(id, followed);
    return followed;
  }

  #forgetIfUnneeded(followed: Followed): void {
    const needed = followed.harness || followed.followers.size > 0 || followed.line.isLocked();
    if (!needed && this.#sessions.get(followed.id) === followed) this.#sessions.delete(followed.id);
    if (this.#sessions.size === 0) this.#alarm.set(undefined);
  }
}

function isOutage(error: unknown): boolean {
  return error instanceof StoreFailed || error instanceof HarnessFault;
}
