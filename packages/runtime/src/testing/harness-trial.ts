import { BACKGROUND_CONTEXT, InvalidInput, Session } from "@keelson/session";
import { AgentHarness } from "../api/harness.ts";
import type { AgentFields, AgentOptions } from "../config/options.ts";
import type { Supplying } from "../config/tool-context.ts";
import type { FakeClock } from "./fake-clock.ts";
import { type Crash, overriding, type Trial } from "./trial.ts";

/** What a scenario is given to test a bare harness, anew for each trial. */
export interface HarnessTrial {
  /**
   * Starts a process: attaches this agent to the trial's session and calls `main`. After a crash it does both
   * again, as a restart would, so `main` must be safe to repeat. It gives what `main` returns, and closes the
   * harness. Call it again for a later process on the same session.
   */
  run<T, ToolContext = unknown>(
    agent: Omit<AgentFields<ToolContext>, "clock"> & Supplying<ToolContext>,
    main: (harness: AgentHarness) => T | Promise<T>,
  ): Promise<T>;
  /** The clock of every process. It skips the waits between retries by itself, on top of any `advance`. */
  readonly clock: FakeClock;
  /** The crashes so far. */
  readonly crashes: readonly Crash[];
}

const SESSION_ID = "crash-test";

/** The part of a trial that a scenario sees. */
export function harnessTrial(trial: Trial): HarnessTrial {
  return { run: (agent, main) => run(trial, agent, main), clock: trial.clock, crashes: trial.crashes };
}

async function run<T>(
  trial: Trial,
  agent: AgentOptions,
  main: (harness: AgentHarness) => T | Promise<T>,
): Promise<T> {
  if (typeof main !== "function") throw new InvalidInput("Pass `run` the agent's options, then a function.");
  for (let restarted = false; ; restarted = true) {
    const earlier = trial.crashes.length;
    let die = () => {};
    const died = new Promise<never>((_, reject) => {
      die = reject;
    });
    // A session writes nothing after a commit that failed.
    const crash = () => {
      die();
      throw new Error("The test crashed this process.");
    };
    const storage = await trial.store.open(SESSION_ID, "create", BACKGROUND_CONTEXT);
    const mortal = overriding(storage, {
      commit: (...args) => trial.commit(SESSION_ID, storage, crash, ...args),
    });
    const session = new Session(SESSION_ID, mortal, false, () => {}, trial.store.shared);
    let harness: AgentHarness | undefined;
    const live = async () => {
      const retryAt = restarted ? await trial.survey([agent.models]) : 0;
      if (retryAt > trial.clock.now()) await trial.skipTo(retryAt);
      ({ harness } = await AgentHarness.create({ ...agent, session, clock: trial.clock }));
      trial.skipRetries(harness);
      return main(harness);
    };
    const [outcome] = await Promise.allSettled([Promise.race([died, live()])]);
    await (harness ?? session).close().catch((error: unknown) => {
      if (trial.crashes.length === earlier) throw error;
    });
    if (trial.crashes.length > earlier) continue;
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }
}
