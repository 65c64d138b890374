import type { ToolCallState } from "@keelson/core";
import { errorMessage } from "@keelson/session";
import { ToolTimeout } from "../../errors.ts";
import { type ToolOutcome, textOutcome, toToolOutcome } from "../../input/tool-result.ts";
import { findCall } from "../../lane/family.ts";
import type { Transaction } from "../../lane/transaction.ts";
import type { Drive } from "../drive.ts";
import { Interrupted } from "../effects.ts";
import { runOnToRequest } from "../run-on.ts";
import { traceTool } from "../spans.ts";
import { checkResult, lostOutcome } from "./after-tool.ts";
import { placeResults, stageOutcome, updateCall } from "./batch-state.ts";
import { stopChildren } from "./close-calls.ts";
import { Invocation, ToolSuspended } from "./invocation.ts";
import { CANCELLED } from "./outcomes.ts";
import type { Start } from "./start-calls.ts";

/** Runs a call whose intent is durable, and commits its outcome. */
export async function executeCall(drive: Drive, start: Start, toolContext: unknown): Promise<void> {
  const { invocationId, toolName, args } = start.call;
  const current = (tx: Transaction) => findCall(tx, invocationId) as ToolCallState<"effect_pending">;
  if (drive.hub.config.manual) await drive.park({ kind: "tool", invocationId, toolName, args });
  // A replay that the gate stops is an orphan again, and the abort settles it as one.
  if (drive.gateClosed && start.memos) return;

  drive.resting.start(invocationId);
  const startedAt = drive.hub.clock.now();
  const span = traceTool(start.call, drive.span.context);
  const invocation = new Invocation(drive, start, toolContext, span.context);
  let outcome: ToolOutcome | ToolSuspended = CANCELLED;
  try {
    if (!drive.gateClosed) outcome = await span.within(() => perform(drive, start, invocation));
  } finally {
    span.end(!drive.hub.stopped && "isError" in outcome && outcome.isError ? "tool_error" : undefined);
  }
  if (outcome instanceof ToolSuspended) {
    const { suspension } = outcome;
    return drive.settle("suspend_call", (tx) => {
      updateCall(tx, start.call, { ...current(tx), suspended: true });
      tx.onCommit(() => suspension && drive.resting.add(invocationId, suspension, startedAt));
    });
  }

  if (drive.hub.delegated.size > 0) await stopChildren(drive, invocationId);
  await drive.settle("finish_call", (tx) => {
    const { memoNames, hasCheckpoint } = invocation;
    stageOutcome(tx, current(tx), outcome, {
      memoNames,
      hasCheckpoint,
      recovered: start.call.replays > 0 || undefined,
    });
    placeResults(tx);
    runOnToRequest(tx, drive);
  });
}

async function perform(
  drive: Drive,
  { call, tool, value }: Start,
  invocation: Invocation,
): Promise<ToolOutcome | ToolSuspended> {
  const { effects } = drive;
  const { controller } = invocation;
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
      Promise.resolve(tool.execute(value, invocation.call)).then(resolve, reject);
    });

  let result: ToolOutcome | undefined;
  try {
    const run = () =>
      tool.timeoutMs === undefined ? tool.execute(value, invocation.call) : withTimeout(tool.timeoutMs);
    result = storable(await effects.guard(run, controller));
  } catch (error) {
    if (error instanceof ToolSuspended) return error;
    // A run that the tool was driving was refused its next step. The next process goes on with both.
    if (error && error === drive.hub.draining && tool.replay === "safe") return new ToolSuspended();
    if (!(error instanceof Interrupted)) result = textOutcome(thrownText(error, controller.signal), true);
  } finally {
    invocation.open = false;
    cancelTimer();
  }
  await invocation.delivery;
  if (drive.hub.stopped) throw drive.hub.stopped;

  if (result) return checkResult(drive, call, result);
  const timedOut = controller.signal.reason instanceof ToolTimeout;
  const why = timedOut ? `it timed out after ${tool.timeoutMs} ms` : "the run was aborted";
  return lostOutcome(drive, call, `${why}, and it did not stop`);
}

function storable(returned: unknown): ToolOutcome {
  try {
    return toToolOutcome(returned);
  } catch (error) {
    return textOutcome(`The tool did run, but its result is lost. ${errorMessage(error)}`, true);
  }
}

/** Libraries say only "aborted" when a signal fires, so the model is also told why it did. */
function thrownText(error: unknown, { aborted, reason }: AbortSignal): string {
  const text = errorMessage(error) || "The tool failed.";
  return aborted && error !== reason ? `${errorMessage(reason)} ${text}` : text;
}
