import { CANCELLED, finishCall, suspendCall, type ToolOutcome, textOutcome } from "@keelson/core/internal";
import { errorMessage } from "@keelson/session";
import type { Transaction } from "../../commit/committer.ts";
import { ToolTimeout } from "../../errors.ts";
import { toToolOutcome } from "../../input/tool-result.ts";
import type { ToolInvocation } from "../../tool.ts";
import type { Drive, IntendedCall } from "../drive.ts";
import { Interrupted } from "../effects.ts";
import { runOn } from "../run-on.ts";
import { traceTool } from "../spans.ts";
import { checkResult, lostOutcome } from "./after-tool.ts";
import { Invocation } from "./invocation.ts";
import { thrownOutcome } from "./thrown.ts";
import { ToolSuspended } from "./tool-entry.ts";

const NOT_DRIVEN = textOutcome("The subagent did not finish: a hook kept it from going on.", true);

const resultPlans = new WeakMap<ToolInvocation, (tx: Transaction) => void>();

/** For one of Keelson's own tools, as it returns: makes a change in the commit of its result, so a crash parts neither. */
export function commitWithResult(call: ToolInvocation, plan: (tx: Transaction) => void): void {
  resultPlans.set(call, plan);
}

/** Runs a call whose intent is durable, and commits its outcome. */
export async function executeCall(drive: Drive, start: IntendedCall): Promise<void> {
  const { invocationId, toolName, args } = start.call;
  if (drive.shared.config.manual) await drive.park({ kind: "tool", invocationId, toolName, args });
  // A replay that the gate stops is an orphan again, and the abort settles it as one.
  if (drive.gateClosed && start.memos) return;

  const span = traceTool(start.call, drive.span.context);
  const invocation = new Invocation(drive, start, span.context);
  let outcome: ToolOutcome | ToolSuspended = CANCELLED;
  try {
    if (!drive.gateClosed) outcome = await span.within(() => perform(drive, start, invocation));
  } finally {
    span.end(!drive.shared.stopped && "isError" in outcome && outcome.isError ? "tool_error" : undefined);
  }
  if (invocation.waitsStored) await invocation.waitsStored;
  if (outcome instanceof ToolSuspended) {
    const { pause } = outcome;
    return drive.settle("suspend_call", (tx) => {
      suspendCall(tx, invocationId, pause);
      tx.onCommit(() => drive.suspendedCalls.add(invocationId));
    });
  }

  if (drive.shared.delegated.size > 0) await drive.stopChildren(invocationId);
  await drive.settle("finish_call", (tx) => {
    const { memos, hasCheckpoint } = invocation;
    resultPlans.get(invocation.call)?.(tx);
    finishCall(tx, invocationId, {
      outcome,
      memoNames: memos.names,
      hasCheckpoint,
      recovered: start.call.replays > 0 || undefined,
    });
    // Until the batch is placed, its other calls are for `runBatch` to start.
    if (tx.operation.state.at !== "tools") runOn(tx, drive);
  });
}

async function perform(
  drive: Drive,
  { call, tool, value }: IntendedCall,
  invocation: Invocation,
): Promise<ToolOutcome | ToolSuspended> {
  const { effects } = drive;
  const { controller, entry } = invocation;
  const execute = () => entry.run(() => tool.execute(value, invocation.call));
  let cancelTimer = () => {};
  // A timeout works as an abort does: the signal first, then the grace.
  const withTimeout = (timeoutMs: number) =>
    new Promise((resolve, reject) => {
      cancelTimer = effects.setTimer(() => {
        cancelTimer = effects.setTimer(
          () => reject(new Interrupted()),
          drive.operation.meta.settings.limits.abortGraceMs,
        );
        controller.abort(new ToolTimeout(tool.name, timeoutMs));
      }, timeoutMs);
      execute().then(resolve, reject);
    });

  let result: ToolOutcome | undefined;
  try {
    const run = () => (tool.timeoutMs === undefined ? execute() : withTimeout(tool.timeoutMs));
    result = storable(await effects.guard(run, controller));
  } catch (error) {
    if (error instanceof ToolSuspended) return error;
    // A run that the tool was driving was refused its next step. The next process goes on with both.
    if (error && error === drive.shared.draining && tool.replay === "safe")
      return new ToolSuspended({ for: "drain" });
    if (isRefusalOfDrive(drive, error)) result = NOT_DRIVEN;
    else if (!(error instanceof Interrupted)) result = thrownOutcome(error, controller.signal);
  } finally {
    entry.end();
    cancelTimer();
  }
  await invocation.updates.heard();
  if (drive.shared.stopped) throw drive.shared.stopped;

  // `after_tool` is there to check all that is stored of a result, and it looks for no causes.
  if (result?.causes && drive.shared.hooks.has("after_tool")) result = { ...result, causes: undefined };
  if (result) return checkResult(drive, call, result);
  const timedOut = controller.signal.reason instanceof ToolTimeout;
  const why = timedOut ? `it timed out after ${tool.timeoutMs} ms` : "the run was aborted";
  return lostOutcome(drive, call, `${why}, and it did not stop`);
}

/** A call that drives a subagent is rejected with the error of `before_drive`, as any caller is. No model may read that. */
function isRefusalOfDrive({ shared, lane }: Drive, error: unknown): boolean {
  return [...shared.lanes.values()].some(
    (other) => other !== lane && other.refusal && other.refusal.error === error,
  );
}

function storable(returned: unknown): ToolOutcome {
  try {
    return toToolOutcome(returned);
  } catch (error) {
    return textOutcome(`The tool did run, but its result is lost. ${errorMessage(error)}`, true);
  }
}
