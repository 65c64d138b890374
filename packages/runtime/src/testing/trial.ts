import {
  addresses,
  type OperationPhase,
  readSnapshots,
  type StoredState,
  type ToolCallProgress,
} from "@keelson/core";
import {
  BACKGROUND_CONTEXT,
  InvalidInput,
  memoryStore,
  Session,
  type Storage,
  value,
  type Write,
} from "@keelson/session";
import { AgentHarness } from "../api/harness.ts";
import { systemClock } from "../clock.ts";
import type { AgentOptions } from "../config/options.ts";
import { type FakeClock, fakeClock } from "./fake-clock.ts";
import { cursorsOf } from "./script-cursor.ts";

/** Where a process died. */
export interface Crash {
  /** Counted from 1, since the start or the crash before this one. */
  readonly commit: number;
  /** `before` loses the commit. `after` keeps it, but the process never hears so. */
  readonly side: "before" | "after";
  /** What the commit holds, in a few words. */
  readonly writes: string;
}

/** What a scenario is given, anew for each trial. */
export interface CrashTrial {
  /**
   * Starts a process: attaches this agent to the trial's session and calls `main`. After a crash it does both
   * again, as a restart would, so `main` must be safe to repeat. It gives what `main` returns, and closes the
   * harness. Call it again for a later process on the same session.
   */
  run<T, ToolContext = unknown>(
    agent: Omit<AgentOptions<ToolContext>, "clock">,
    main: (harness: AgentHarness) => T | Promise<T>,
  ): Promise<T>;
  /** The clock of every process. It skips the waits between retries by itself. */
  readonly clock: FakeClock;
  /** The crashes so far. */
  readonly crashes: readonly Crash[];
}

/** Sets up an outside world, runs an agent in it, and throws if the outcome is wrong. */
export type CrashScenario = (trial: CrashTrial) => unknown;

const SESSION_ID = "crash-test";
const STATES = addresses.state("");
const CALLS = value<ToolCallProgress>(addresses.call("").namespace);

/** One play of a scenario, with crashes at planned commits. */
export class Trial {
  readonly crashes: Crash[] = [];
  /** The commits since the last crash. */
  commits = 0;
  readonly states: OperationPhase["at"][] = [];
  readonly callStates: ToolCallProgress["status"][] = [];
  readonly #plan: readonly Pick<Crash, "commit" | "side">[];
  readonly #store = memoryStore();
  readonly #clock = fakeClock();

  constructor(plan: readonly Pick<Crash, "commit" | "side">[]) {
    this.#plan = plan;
  }

  async play(scenario: CrashScenario, timeoutMs: number): Promise<void> {
    let cancel = () => {};
    const hung = new Promise((_, reject) => {
      const message = `It did not end within ${timeoutMs} ms. Does it wait for something that the crash took away?`;
      cancel = systemClock.setTimer(() => reject(new Error(message)), timeoutMs);
    });
    const run: CrashTrial["run"] = (agent, main) => this.#run(agent, main);
    try {
      await Promise.race([hung, scenario({ run, clock: this.#clock, crashes: this.crashes })]);
    } finally {
      cancel();
    }
  }

  async #run<T>(agent: AgentOptions, main: (harness: AgentHarness) => T | Promise<T>): Promise<T> {
    if (typeof main !== "function")
      throw new InvalidInput("Pass `run` the agent's options, then a function.");
    for (let restarted = false; ; restarted = true) {
      const earlier = this.crashes.length;
      let die = () => {};
      const died = new Promise<never>((_, reject) => {
        die = reject;
      });
      const storage = await this.#store.open(SESSION_ID, "create", BACKGROUND_CONTEXT);
      const session = new Session(SESSION_ID, this.#mortal(storage, die), false, () => {});
      let harness: AgentHarness | undefined;
      const live = async () => {
        if (restarted) await this.#survey(session, agent);
        ({ harness } = await AgentHarness.create({ ...agent, session, clock: this.#clock }));
        harness.events.on("retry_scheduled", ({ nextAttemptAt }) => void this.#skipTo(nextAttemptAt));
        return main(harness);
      };
      const [outcome] = await Promise.allSettled([Promise.race([died, live()])]);
      await (harness ?? session).close().catch((error: unknown) => {
        if (this.crashes.length === earlier) throw error;
      });
      if (this.crashes.length > earlier) continue;
      if (outcome.status === "rejected") throw outcome.reason;
      return outcome.value;
    }
  }

  /** Storage whose planned commit kills the process. A session writes nothing after a commit that failed. */
  #mortal(storage: Storage, die: () => void): Storage {
    const commit: Storage["commit"] = async (writes, context) => {
      const planned = this.#plan[this.crashes.length];
      if (++this.commits !== planned?.commit) return storage.commit(writes, context);
      if (planned.side === "after") await storage.commit(writes, context);
      this.crashes.push({ ...planned, writes: describe(writes) });
      this.commits = 0;
      die();
      throw new Error("The test crashed this process.");
    };
    return new Proxy(storage, {
      get(target, name: keyof Storage) {
        const member = name === "commit" ? commit : target[name];
        return typeof member === "function" ? member.bind(target) : member;
      },
    });
  }

  /** Notes what the crash left, and readies the script and the clock for the restart. */
  async #survey(session: Session, { models }: AgentOptions): Promise<void> {
    const states = (await session.scanValues(STATES)).map((found) => found.value.at);
    this.states.push(...states);
    this.callStates.push(...(await session.scanValues(CALLS)).map((found) => found.value.status));
    if (models && states.some((at) => at.endsWith(".effect_pending"))) {
      for (const cursor of cursorsOf.get(models) ?? []) cursor.crashed();
    }
    if (!states.some((at) => at.endsWith(".retry_wait"))) return;
    for (const { operation } of await readSnapshots(session, { now: this.#clock.now() })) {
      if (operation?.retry) await this.#skipTo(operation.retry.nextAttemptAt);
    }
  }

  #skipTo(time: number): Promise<void> {
    return this.#clock.advance(Math.max(0, time - this.#clock.now()));
  }
}

function describe(writes: readonly Write[]): string {
  const parts = writes.flatMap((write) => {
    if (write.type === "entry")
      return `${write.entry.type === "message" ? write.entry.message.role : write.entry.type} entry`;
    if (write.type !== "set") return [];
    if (write.namespace === STATES.namespace) return `enters ${(write.value as StoredState).at}`;
    if (write.namespace === CALLS.namespace) return `call is ${(write.value as ToolCallProgress).status}`;
    return write.namespace === addresses.result("").namespace ? "ends the operation" : [];
  });
  const others = writes.map((write) => ("namespace" in write ? write.namespace : write.type));
  return [...new Set(parts.length > 0 ? parts : others)].join(", ");
}
