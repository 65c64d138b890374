import {
  type CrashOptions,
  type CrashReport,
  type HarnessTrial,
  harnessTrial,
  sweep,
} from "@keelson/runtime/testing";
import type { LocalHost } from "../create-host.ts";
import type { TrialHostOptions } from "./mortal-host.ts";
import { restartingHost } from "./restarting-host.ts";

/** What a scenario is given, anew for each trial. */
export interface CrashTrial extends HarnessTrial {
  /**
   * Starts a host on the trial's store and clock. After a crash another takes its place, and a call that had no reply
   * is made again under the same id. The scenario goes on as if nothing had happened.
   */
  createHost<ToolContext = unknown>(options: TrialHostOptions<ToolContext>): LocalHost;
}

/** Sets up an outside world, runs an agent in it, and throws if the outcome is wrong. */
export type CrashScenario = (trial: CrashTrial) => unknown;

/**
 * Plays a scenario undisturbed, then once for a crash before and after each of its commits, and again for a
 * second crash at each commit of that recovery. Each trial has a new store in memory.
 *
 * @example
 * await crashAtEveryCommit(async ({ run }) => {
 *   const refunded = new Set<string>(); // The outside world, which a crash does not reset.
 *   const agent = { models: scriptedModels(script), tools: [refundTool(refunded)] };
 *   await run(agent, (harness) => harness.prompt({ prompt: "Refund order 7", operationId: "message-1" }));
 *   expect(refunded.size).toBe(1);
 * });
 * @throws CrashTestFailed for the first trial that fails, naming its crashes.
 */
export function crashAtEveryCommit(scenario: CrashScenario, options?: CrashOptions): Promise<CrashReport> {
  return sweep(
    (trial) =>
      scenario({
        ...harnessTrial(trial),
        createHost: (hosted) => restartingHost(trial, hosted as TrialHostOptions),
      }),
    options,
  );
}
