import {
  addresses,
  type Models,
  type OperationPhase,
  readSnapshots,
  type StoredState,
  type ToolCallProgress,
} from "@keelson/core";
import { memoryStore, Repo, type Storage, value, type Write } from "@keelson/session";
import type { AgentHarness } from "../api/harness.ts";
import { systemClock } from "../clock.ts";
import { clockOn, type FakeClock } from "./fake-clock.ts";
import { FakeTime } from "./fake-time.ts";
import { cursorsOf, nextMoment } from "./script-cursor.ts";

/** Where a process died. */
export interface Crash {
  /** Counted from 1, since the start or the crash before this one. */
  readonly commit: number;
  /** `before` loses the commit. `after` keeps it, but the process never hears so. */
  readonly side: "before" | "after";
  /** What the commit holds, in a few words. */
  readonly writes: string;
}

const STATES = addresses.state("");
const CALLS = value<ToolCallProgress>(addresses.call("").namespace);

/** One play of a scenario, with crashes at planned commits. It holds all that outlives a process. */
export class Trial {
  readonly crashes: Crash[] = [];
  /** The commits since the last crash. */
  commits = 0;
  readonly states: OperationPhase["at"][] = [];
  readonly callStates: ToolCallProgress["status"][] = [];
  readonly store = memoryStore();
  /** Time that is skipped does not count towards an `advance`, so a scenario need not allow for what a crash delays. */
  readonly clock: FakeClock;
  readonly #plan: readonly Pick<Crash, "commit" | "side">[];
  readonly #time = new FakeTime();
  /** For each session, the operations that have a request pending, and since which moment. */
  readonly #pendingSince = new Map<string, Map<string, number>>();
  #skippedMs = 0;
  #skipsUntil = 0;

  constructor(plan: readonly Pick<Crash, "commit" | "side">[]) {
    this.#plan = plan;
    this.clock = clockOn(this.#time, (ms) => {
      const end = Math.max(this.#time.now, this.#skipsUntil) - this.#skippedMs + ms;
      return () => end + this.#skippedMs;
    });
  }

  async play(scenario: (trial: Trial) => unknown, timeoutMs: number): Promise<void> {
    let cancel = () => {};
    const hung = new Promise((_, reject) => {
      const message = `It did not end within ${timeoutMs} ms. Does it wait for a time that the clock has not reached, or for something that the crash took away?`;
      cancel = systemClock.setTimer(() => reject(new Error(message)), timeoutMs);
    });
    try {
      await Promise.race([hung, scenario(this)]);
    } finally {
      cancel();
    }
  }

  /** Makes a commit, unless the plan has the process crash at it. Then it gives what `crash` does. */
  async commit(
    sessionId: string,
    storage: Storage,
    crash: () => Promise<never>,
    ...[writes, context]: Parameters<Storage["commit"]>
  ): Promise<void> {
    const planned = this.#plan[this.crashes.length];
    const crashes = ++this.commits === planned?.commit;
    if (!crashes || planned.side === "after") this.#notePending(sessionId, writes);
    if (!crashes) return storage.commit(writes, context);
    if (planned.side === "after") await storage.commit(writes, context);
    this.crashes.push({ ...planned, writes: describe(writes) });
    this.commits = 0;
    return crash();
  }

  /** Notes what the crash left, and readies the scripts of these ports. Gives the time by which every retry is due. */
  async survey(ports: Iterable<Models | undefined>): Promise<number> {
    let retryAt = this.#time.now;
    const repo = new Repo(this.store);
    for (const { id } of await repo.list({ pending: true })) {
      const session = await repo.open(id, { readOnly: true });
      const stored = (await session.scanValues(STATES)).map((found) => found.value);
      const states = stored.map(({ at }) => at);
      this.callStates.push(...stored.flatMap((state) => firstCallIn(state)?.status ?? []));
      this.states.push(...states);
      this.callStates.push(...(await session.scanValues(CALLS)).map((found) => found.value.status));
      for (const since of this.#pendingSince.get(id)?.values() ?? [])
        for (const port of ports)
          for (const cursor of (port && cursorsOf.get(port)) ?? []) cursor.crashed(since);
      if (!states.some((at) => at.endsWith(".retry_wait"))) continue;
      for (const { operation } of await readSnapshots(session, { now: this.#time.now })) {
        retryAt = Math.max(retryAt, operation?.retry?.nextAttemptAt ?? 0);
      }
    }
    return retryAt;
  }

  skipRetries(harness: AgentHarness): void {
    harness.events.on("retry_scheduled", ({ nextAttemptAt }) => void this.skipTo(nextAttemptAt));
  }

  skipTo(time: number): Promise<void> {
    this.#skippedMs += Math.max(0, time - Math.max(this.#time.now, this.#skipsUntil));
    this.#skipsUntil = Math.max(this.#skipsUntil, time);
    return this.#time.runUntil(() => time);
  }

  #notePending(sessionId: string, writes: readonly Write[]): void {
    const pending = this.#pendingSince.get(sessionId) ?? new Map<string, number>();
    this.#pendingSince.set(sessionId, pending);
    for (const write of writes) {
      if (!("namespace" in write) || write.namespace !== STATES.namespace) continue;
      if (write.type === "set" && (write.value as StoredState).at.endsWith(".effect_pending"))
        pending.set(write.key, pending.get(write.key) ?? nextMoment());
      else pending.delete(write.key);
    }
  }
}

/** A storage with some of its methods replaced. */
export function overriding(storage: Storage, methods: Partial<Storage>): Storage {
  return new Proxy(storage, {
    get(target, name: keyof Storage) {
      const member = methods[name] ?? target[name];
      return typeof member === "function" ? member.bind(target) : member;
    },
  });
}

function firstCallIn(state: StoredState) {
  return state.at === "tools" ? state.firstCall : undefined;
}

function describe(writes: readonly Write[]): string {
  const parts = writes.flatMap((write) => {
    if (write.type === "entry")
      return `${write.entry.type === "message" ? write.entry.message.role : write.entry.type} entry`;
    if (write.type !== "set") return [];
    if (write.namespace === STATES.namespace) {
      const call = firstCallIn(write.value as StoredState);
      return [`enters ${(write.value as StoredState).at}`, ...(call ? [`call is ${call.status}`] : [])];
    }
    if (write.namespace === CALLS.namespace) return `call is ${(write.value as ToolCallProgress).status}`;
    return write.namespace === addresses.result("").namespace ? "ends the operation" : [];
  });
  const others = writes.map((write) => ("namespace" in write ? write.namespace : write.type));
  return [...new Set(parts.length > 0 ? parts : others)].join(", ");
}
