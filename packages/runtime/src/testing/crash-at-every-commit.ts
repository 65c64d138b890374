import type { OperationPhase, ToolCallProgress } from "@keelson/core";
import { checkOptions, errorMessage } from "@keelson/session";
import { atLeast } from "../config/policies.ts";
import { type HarnessTrial, harnessTrial } from "./harness-trial.ts";
import { type Crash, Trial } from "./trial.ts";

/** The options of `crashAtEveryCommit`. */
export interface CrashOptions {
  /** The most crashes in one trial. With the default of 2, each recovery is crashed at every commit too. */
  readonly maxCrashes?: number;
  /** How long one trial may take in real time before it counts as hung. Defaults to 20,000. */
  readonly timeoutMs?: number;
}

/** What a sweep covered. */
export interface CrashReport {
  /** The commits of the scenario when nothing crashes. */
  readonly commits: number;
  /** How often the scenario was played. */
  readonly trials: number;
  /** The states in which a crash left an operation. */
  readonly states: readonly OperationPhase["at"][];
  /** The states in which a crash left a tool call. */
  readonly callStates: readonly ToolCallProgress["status"][];
}

/** A scenario threw or hung. Its `cause` is what it threw. */
export class CrashTestFailed extends Error {
  override readonly name = "CrashTestFailed";
  /** The crashes of the trial that failed, in order. */
  readonly crashes: readonly Crash[];

  constructor(crashes: readonly Crash[], cause: unknown) {
    const places = crashes.map(
      ({ side, commit, writes }, index) =>
        `${side} commit ${commit}${index > 0 ? " of the recovery" : ""} (${writes})`,
    );
    const when = places.length > 0 ? `a crash ${places.join(", and another ")}` : "no crash";
    super(`The scenario failed with ${when}: ${errorMessage(cause)}`, { cause });
    this.crashes = crashes;
  }
}

/** `crashAtEveryCommit` for a bare harness. The one in `keelson/testing` adds hosts. */
export function crashAtEveryCommit(
  scenario: (trial: HarnessTrial) => unknown,
  options?: CrashOptions,
): Promise<CrashReport> {
  return sweep((trial) => scenario(harnessTrial(trial)), options);
}

/** Gives `scenario` a new trial for each plan of crashes. @throws CrashTestFailed */
export async function sweep(
  scenario: (trial: Trial) => unknown,
  options: CrashOptions = {},
): Promise<CrashReport> {
  const { maxCrashes = 2, timeoutMs = 20_000 } = checkOptions(options, "crashAtEveryCommit", [
    "maxCrashes",
    "timeoutMs",
  ]);
  atLeast("maxCrashes", maxCrashes, 1);
  atLeast("timeoutMs", timeoutMs, 1);
  const states = new Set<OperationPhase["at"]>();
  const callStates = new Set<ToolCallProgress["status"]>();
  let commits = 0;
  // The list grows as it is walked, so the failure with the fewest crashes is the one that is reported.
  const plans: Pick<Crash, "commit" | "side">[][] = [[]];
  for (const plan of plans) {
    const trial = new Trial(plan);
    await trial.play(scenario, timeoutMs).catch((error: unknown) => {
      throw new CrashTestFailed(trial.crashes, error);
    });
    for (const state of trial.states) states.add(state);
    for (const state of trial.callStates) callStates.add(state);
    if (plan.length === 0) commits = trial.commits;
    if (plan.length >= maxCrashes || trial.crashes.length < plan.length) continue;
    for (let commit = 1; commit <= trial.commits; commit++) {
      plans.push([...plan, { commit, side: "before" }], [...plan, { commit, side: "after" }]);
    }
  }
  if (commits === 0) throw new CrashTestFailed([], "It committed nothing. Await `run` in it.");
  return { commits, trials: plans.length, states: [...states].sort(), callStates: [...callStates].sort() };
}
