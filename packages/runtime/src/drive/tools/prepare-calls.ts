import {
  addresses,
  callbackFailure,
  callSuspension,
  closeCalls,
  type Draft,
  findCall,
  HarnessFault,
  isOpenCall,
  nextBatchSteps,
  notRun,
  type OpenToolCall,
  restoreResult,
  startCalls,
  type ToolBatch,
  type ToolCallState,
} from "@keelson/core/internal";
import type { Drive } from "../drive.ts";
import { Interrupted } from "../effects.ts";
import { effect, type Preparation, type Step } from "../step.ts";
import { checkCall, type Decision } from "./check-call.ts";
import { readEnds } from "./orphans.ts";

/** The next step of a batch, if any of its calls can move beside those that are running. */
export function prepareCalls(drive: Drive, draft: Draft): Preparation<Step> | undefined {
  const { shared, running, permissions } = drive;
  const { batch, capture } = draft.at<"tools">();
  const idle = ({ invocationId }: OpenToolCall) => !running.has(invocationId);
  const { place, refuse, run } = nextBatchSteps(batch, capture.activeToolNames, draft.now);
  const refused = refuse.filter(idle);
  if (place || refused.length > 0) return prepareClose(drive, batch, refused);

  const runnable = run.filter(idle);
  const operation = draft.classified();
  const room = operation.meta.settings.limits.maxParallelTools - running.size;
  if (room <= 0 || !runnable.every(({ toolName }) => shared.hasTool(toolName, operation.profile)))
    return undefined;
  const resolved = runnable.filter(({ status }) => status === "awaiting_result");
  if (resolved.length > 0) return prepareClose(drive, batch, resolved.slice(0, room));
  const ready = runnable.filter((call) => !callSuspension(operation, call, shared, draft.now, permissions));
  return ready.length > 0 ? prepareStart(drive, draft, ready.slice(0, room)) : undefined;
}

/** Ends calls that will not run, and places what is ready. */
export function* prepareClose(
  drive: Drive,
  batch: ToolBatch,
  calls: readonly OpenToolCall[],
  batchEnd = drive.batchEnd,
): Preparation<Step> {
  const ends = yield* readEnds(drive, calls);
  const restored = yield* readCutResult(drive, batch);
  return {
    name: "close_calls",
    plan(tx) {
      if (restored) restoreResult(tx, restored);
      closeCalls(tx, ends, batchEnd);
    },
  };
}

/** The call whose result is to be placed next, as it is stored, if memory has left out its details. */
function* readCutResult(
  { shared, lane, context }: Drive,
  { responseId, calls }: ToolBatch,
): Preparation<ToolCallState | undefined> {
  const index = calls.findIndex(({ status }) => status !== "completed");
  const next = calls[index];
  if (next?.status !== "outcome_ready" || !next.result.message.leftOut) return undefined;
  const address = addresses.call(responseId, index);
  const stored = yield* effect(() => shared.session.getValue(address, context));
  if (!stored) throw HarnessFault.corrupt(lane.name, address);
  return stored;
}

/** Checks the calls in source order. */
function* prepareStart(drive: Drive, draft: Draft, calls: readonly OpenToolCall[]): Preparation<Step> {
  const { batch } = draft.at<"tools">();
  let toolContext: unknown;
  try {
    toolContext = yield* toolContextFor(drive, batch.responseId);
  } catch (error) {
    if (error instanceof Interrupted || drive.gateClosed) throw new Interrupted();
    const unstarted = notRun("The application could not prepare it.");
    drive.batchEnd = { unstarted, ending: callbackFailure("toolContext", error) };
    return yield* prepareClose(drive, batch, batch.calls.filter(isOpenCall));
  }

  const decisions = new Map<string, Decision>();
  for (const call of calls) {
    const decision = yield* checkCall(drive, draft, call, toolContext);
    if (!decision) break;
    decisions.set(call.invocationId, decision);
  }
  return {
    name: "start_calls",
    intends: true,
    plan(tx) {
      if (decisions.size > 0) startCalls(tx, decisions);
      for (const [invocationId, decision] of decisions) {
        if (decision.next !== "run") continue;
        const { tool, value, memos } = decision;
        const call = findCall(tx.state, invocationId) as ToolCallState<"effect_pending">;
        tx.onCommit(() => drive.calls.push({ call, tool, value, memos, toolContext }));
      }
    },
  };
}

/** The value for `call.toolContext`. A function is asked once for each batch. */
function* toolContextFor(drive: Drive, responseId: string): Preparation<unknown> {
  const { effects } = drive;
  const { toolContext } = drive.shared.config.options;
  if (typeof toolContext !== "function") return toolContext;
  if (drive.toolContext?.responseId !== responseId)
    drive.toolContext = {
      responseId,
      value: yield* effects.call(() => toolContext({ ...drive.run }, effects.context)),
    };
  return drive.toolContext.value;
}
