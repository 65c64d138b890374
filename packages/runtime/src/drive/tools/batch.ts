import {
  isOpenCall,
  nextBatchSteps,
  type OperationState,
  pendingApproval,
  type Suspension,
} from "@keelson/core/internal";
import { registryOf } from "../../lane/configuration.ts";
import { callbackFailure } from "../checkpoint.ts";
import type { Drive } from "../drive.ts";
import { Interrupted } from "../effects.ts";
import { closeCalls } from "./close-calls.ts";
import { executeCall } from "./execute.ts";
import { notRun } from "./outcomes.ts";
import { type Start, startCalls } from "./start-calls.ts";

/**
 * `tools`: keeps calls running until the batch is placed, or none of its calls can move.
 * @param started The calls whose intent went into their response's commit.
 */
export async function runBatch(drive: Drive, responseId: string, started?: readonly Start[]): Promise<void> {
  const { lane, hub } = drive;
  const running = new Map<string, Promise<void>>();
  const idle = ({ invocationId }: { invocationId: string }) => !running.has(invocationId);
  let toolContext: { readonly value: unknown } | undefined;

  const launch = async (starts: readonly Start[], value: unknown) => {
    // A tool whose intent power loss could take back would be run again.
    if (starts.length > 0) await hub.sync(drive.context);
    for (const start of starts) {
      const { invocationId } = start.call;
      const done = executeCall(drive, start, value)
        .catch((error: unknown) => void (hub.stopped ?? hub.fault(error, drive.context)))
        .finally(() => {
          running.delete(invocationId);
          drive.wake();
        });
      running.set(invocationId, done);
    }
  };

  try {
    if (started) await launch(started, hub.config.options.toolContext);
    while (!drive.outcome && !drive.gateClosed && !hub.draining) {
      const { meta, state } = drive.operation;
      if (state.at !== "tools" || state.batch.responseId !== responseId) return;
      const now = hub.clock.now();
      const steps = nextBatchSteps(state.batch, state.capture.activeToolNames, now);
      const refused = steps.refuse.filter(idle);
      const runnable = steps.run.filter(idle);
      const { hasTool } = registryOf(lane);
      const room = runnable.every(({ toolName }) => hasTool(toolName))
        ? meta.settings.limits.maxParallelTools - running.size
        : 0;
      const wave = runnable
        .filter(({ invocationId }) => !drive.resting.get(invocationId, now))
        .slice(0, Math.max(room, 0));

      if (steps.place || refused.length > 0) {
        await closeCalls(drive, refused);
      } else if (wave.length > 0) {
        toolContext ??= await resolveToolContext(drive, state);
        if (!toolContext) return;
        await launch(await startCalls(drive, responseId, wave), toolContext.value);
      } else if (running.size > 0) {
        const expiries = steps.wait.flatMap(({ expiresAt }) => expiresAt ?? []);
        const rests = runnable.flatMap(
          ({ invocationId }) => drive.resting.get(invocationId, now)?.until ?? [],
        );
        await drive.sleep(Math.min(...expiries, ...rests));
      } else {
        return;
      }
    }
  } finally {
    // No effect outlives its step, or dispatch would take it for an orphan.
    await Promise.all(running.values());
  }
}

/** Why a batch with no tool running cannot move, if it cannot. */
export function batchSuspension(
  drive: Drive,
  { batch, capture }: OperationState<"tools">,
  now: number,
): Suspension | undefined {
  const { place, refuse, run, wait } = nextBatchSteps(batch, capture.activeToolNames, now);
  const resting = run
    .flatMap(({ invocationId }) => drive.resting.get(invocationId, now) ?? [])
    .sort((a, b) => a.until - b.until || 0)
    .map(({ suspension }) => suspension);
  if (place || refuse.length > 0 || resting.length < run.length) return undefined;
  // What needs a timer or a deploy comes first, since whoever decides an approval resumes the lane anyway.
  const other = resting.find(({ reason }) => reason !== "approval");
  const inherited = resting.flatMap((suspension) =>
    suspension.reason === "approval" ? suspension.approvals : [],
  );
  return other ?? { reason: "approval", approvals: [...wait.map(pendingApproval), ...inherited] };
}

/** The value for `call.toolContext`. If its function throws, the run fails and this is undefined. */
async function resolveToolContext(drive: Drive, { batch }: OperationState<"tools">) {
  const { toolContext } = drive.hub.config.options;
  const { effects } = drive;
  if (typeof toolContext !== "function") return { value: toolContext };
  try {
    return { value: await effects.guard(() => toolContext({ ...drive.run }, effects.context)) };
  } catch (error) {
    if (error instanceof Interrupted || drive.gateClosed) throw new Interrupted();
    const unstarted = notRun("The application could not prepare it.");
    await closeCalls(drive, batch.calls.filter(isOpenCall), {
      unstarted,
      ending: callbackFailure("toolContext", error),
    });
    return undefined;
  }
}
