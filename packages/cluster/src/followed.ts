import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { type Database, OwnershipLost, StoreFailed, storedName } from "@keelson/storage-postgres";
import { Mutex } from "async-mutex";
import { type AgentHarness, type Context, HarnessFault, type OperationResult, type Repo } from "keelson";
import {
  awaitResult,
  type FollowedSession,
  type Follower,
  type ResultReader,
  type View,
} from "keelson/hosting";
import { type Repeating, repeat } from "./repeat.ts";
import type { Signals } from "./signals.ts";

/** How often the sessions that run elsewhere are checked for changes. */
const POLL_INTERVAL_MS = 200;
/** Those who only wait for an answer are signalled, so their sessions are checked at one poll in this many. */
const POLLS_PER_ANSWER_CHECK = 10;

interface State {
  readonly id: string;
  /** Reading, opening and closing take turns, so a follower never falls between two. */
  readonly line: Mutex;
  readonly followers: Set<Follower>;
  /** Set while the session runs on this node. */
  harness?: AgentHarness | undefined;
  /** The last `seq` that the followers have been shown. */
  seq?: number | undefined;
  /** What its last worker lacked, as JSON. */
  missing?: string | undefined;
}

/** The sessions that are watched or waited for: live while they run here, and else from views of the store. */
export class Followed {
  readonly #repo: Repo;
  readonly #database: Database;
  readonly #signals: Signals;
  /** By stored name. */
  readonly #states = new Map<string, State>();
  readonly #polling: Repeating;
  #polls = 0;
  #closed: Error | undefined;

  constructor(repo: Repo, database: Database, signals: Signals, report: (error: unknown) => void) {
    this.#repo = repo;
    this.#database = database;
    this.#signals = signals;
    signals.on("end", (session) => {
      for (const follower of this.#states.get(session)?.followers ?? []) follower.runEnded?.();
    });
    this.#polling = repeat(POLL_INTERVAL_MS, () => this.#poll(), report);
  }

  /** A session for a watch, whose views also say what a blocked run lacks. */
  watched(id: string): FollowedSession {
    const read: FollowedSession["read"] = (job) =>
      this.#onLine(id, async (state) => {
        if (!state.harness && !this.#closed) await this.#look([state]);
        return this.#view(state, job);
      });
    return { ...this.#session(id), read };
  }

  #session(id: string): FollowedSession {
    return {
      id,
      read: (job) => this.#onLine(id, (state) => this.#view(state, job)),
      follow: (follower) => {
        const state = this.#stateOf(id);
        state.followers.add(follower);
        if (this.#closed) queueMicrotask(() => follower.end(this.#closed as Error));
        return () => {
          state.followers.delete(follower);
          this.#forgetIfUnneeded(state);
        };
      },
    };
  }

  /** Waits for the result of the run that took a message, through takeovers and outages. */
  async answer(id: string, read: ResultReader, context: Context): Promise<OperationResult> {
    for (const session = this.#session(id); ; ) {
      try {
        const result = await awaitResult(session, read, context);
        // A view can show a commit that is not flushed yet. Locking a row flushes, and then the result is for good.
        await this.#database.query("SELECT FROM sessions WHERE id = $1 FOR KEY SHARE", [storedName(id)]);
        const flushed = await session.read((view) => read(view.session));
        if (isDeepStrictEqual(result, flushed)) return result;
      } catch (error) {
        if (!isPassing(error)) throw error;
        await setTimeout(POLL_INTERVAL_MS);
      }
    }
  }

  /** The session runs here from now on. */
  opened(harness: AgentHarness): Promise<void> {
    return this.#onLine(harness.session.id, (state) => {
      state.harness = harness;
      for (const type of ["run_end", "compaction_end"] as const)
        harness.events.on(type, () => this.#signals.send("end", storedName(state.id)));
      return show(state, { session: harness.session, harness });
    });
  }

  /** Closes a session that ran here. */
  release(harness: AgentHarness): Promise<void> {
    return this.#onLine(harness.session.id, async (state) => {
      const sound = await harness.lanes().then(Boolean, () => false);
      state.seq = undefined;
      try {
        await harness.close();
        if (sound) state.seq = harness.session.lastSeq;
      } finally {
        state.harness = undefined;
        for (const follower of state.followers) follower.released?.();
      }
    });
  }

  async close(reason: Error): Promise<void> {
    await this.#polling.stop();
    await Promise.all([...this.#states.values()].map(({ line }) => line.waitForUnlock()));
    this.#closed = reason;
    for (const { followers } of this.#states.values()) for (const follower of followers) follower.end(reason);
  }

  /** One statement for all sessions, and a view of each that has changed. */
  async #poll(): Promise<void> {
    const checksAnswers = ++this.#polls % POLLS_PER_ANSWER_CHECK === 0;
    const remote = [...this.#states.values()].filter(
      ({ harness, followers }) =>
        !harness && [...followers].some((follower) => checksAnswers || !follower.runEnded),
    );
    if (remote.length === 0) return;
    await this.#look(remote);
    const changed = remote.filter(({ seq }) => seq === undefined);
    await Promise.all(changed.map(({ id }) => this.#onLine(id, (state) => this.#refresh(state))));
  }

  /** Reads the sessions' rows, and forgets the `seq` of each whose followers are out of date. */
  async #look(states: readonly State[]): Promise<void> {
    const rows = await this.#database.query<{ id: string; last_seq: number; missing: string | null }>(
      "SELECT id, last_seq, missing FROM sessions WHERE id = ANY ($1)",
      [states.map(({ id }) => storedName(id))],
    );
    const byName = new Map(rows.map((row) => [row.id, row]));
    for (const state of states) {
      const row = byName.get(storedName(state.id));
      const missing = row?.missing ?? undefined;
      if (state.seq !== row?.last_seq || state.missing !== missing) state.seq = undefined;
      state.missing = missing;
    }
  }

  async #refresh(state: State): Promise<void> {
    if (state.harness || state.followers.size === 0) return;
    await this.#view(state, (view) => show(state, view)).catch((error: Error) => {
      if (!isPassing(error)) for (const follower of state.followers) follower.end(error);
    });
  }

  async #view<T>(state: State, job: (view: View) => Promise<T>): Promise<T> {
    if (this.#closed) throw this.#closed;
    const { harness } = state;
    if (harness) return job({ session: harness.session, harness });
    const session = await this.#repo.open(state.id, { readOnly: true });
    if (state.followers.size === 0) state.seq = session.lastSeq;
    return job({ session, missing: JSON.parse(state.missing ?? "[]") }).finally(() => session.close());
  }

  #onLine<T>(id: string, job: (state: State) => Promise<T>): Promise<T> {
    const state = this.#stateOf(id);
    return state.line.runExclusive(() => job(state)).finally(() => this.#forgetIfUnneeded(state));
  }

  #stateOf(id: string): State {
    const state = this.#states.get(storedName(id)) ?? { id, line: new Mutex(), followers: new Set() };
    this.#states.set(storedName(id), state);
    return state;
  }

  #forgetIfUnneeded(state: State): void {
    const needed = state.harness || state.followers.size > 0 || state.line.isLocked();
    const name = storedName(state.id);
    if (!needed && this.#states.get(name) === state) this.#states.delete(name);
  }
}

async function show(state: State, view: View): Promise<void> {
  state.seq = view.session.lastSeq;
  const look = (follower: Follower) =>
    follower.look(view).catch((error: Error) => {
      if (isPassing(error)) state.seq = undefined;
      else follower.end(error);
    });
  await Promise.all([...state.followers].map(look));
}

/** An outage, or the loss of a session, after which the same call can succeed. */
export function isPassing(error: unknown): boolean {
  return error instanceof StoreFailed || error instanceof OwnershipLost || error instanceof HarnessFault;
}
