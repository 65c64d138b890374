// The calls of one response: `planned → (awaiting_approval →) effect_pending → outcome_ready → completed`.
// An external tool's has `awaiting_result` for `effect_pending`.
// They can finish in any order, and their results join the history in source order.

import {
  type AssistantMessage,
  entryIdTimestamp,
  frozen,
  type JsonObject,
  type ToolCall,
  write,
} from "@keelson/session";
import { holdCall } from "../left-out.ts";
import { finishedTool, runningTool } from "../observe/snapshot.ts";
import { argumentsRefusal } from "../response.ts";
import { addresses } from "../state/addresses.ts";
import { findCall } from "../state/family.ts";
import {
  decisionOn,
  effectiveArguments,
  externalEnd,
  type FinalArguments,
  isOpenCall,
  type OpenToolCall,
  renewedId,
  type ToolCallState,
  type ToolOutcome,
} from "../state/tool-batch.ts";
import { LAST_DATE } from "../state/wait.ts";
import { refusal, unresolved } from "./call-outcomes.ts";
import { modelArguments, updateCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";
import { type Ending, endOperation } from "./end.ts";
import { interruptCalls } from "./inbox.ts";
import { mark } from "./marks.ts";
import { countMistakenTurn } from "./mistakes.ts";
import { fitOutcome, refuseResultFiles } from "./room.ts";
import { setWaits } from "./signals.ts";
import { charge } from "./spend.ts";

/** A call's outcome, with what goes with it. */
export interface CallEnd {
  readonly outcome: ToolOutcome;
  /** The names of the memos that the call stored. */
  readonly memoNames?: Iterable<string>;
  readonly hasCheckpoint?: boolean;
  readonly recovered?: true;
  /** For a call that never got as far as storing them. */
  readonly final?: FinalArguments;
}

/** What the checks of a call have decided. */
export type CallDecision =
  | ({ readonly next: "close" } & CallEnd)
  | {
      readonly next: "ask";
      readonly final: FinalArguments;
      readonly timeoutMs?: number;
      readonly editError?: string;
    }
  | ({
      readonly next: "await";
      readonly final: FinalArguments;
      readonly timeoutMs?: number;
    } & Pick<ToolCallState<"awaiting_result">, "client" | "interruptible" | "guarded">)
  | {
      readonly next: "run";
      readonly final: FinalArguments;
      readonly replay: "never" | "safe";
      /** `after_tool` has a handler. */
      readonly guarded: boolean;
    };

/** How a batch ends its operation: the result of each call that has not started, and then the ending. */
export interface BatchEnd {
  readonly unstarted: ToolOutcome;
  readonly ending: Ending;
}

/** Enters `tools` with a response's calls, and reserves the id of each one's result. */
export function planBatch(
  draft: Draft,
  responseId: string,
  message: AssistantMessage,
  offered: readonly string[],
): void {
  const blocks: { readonly contentIndex: number; readonly block: ToolCall }[] = [];
  message.content.forEach((block, contentIndex) => {
    if (block.type === "toolCall") blocks.push({ contentIndex, block });
  });
  const ids = blocks.map(() => draft.newId(entryIdTimestamp(responseId))).sort();
  const sequential =
    draft.operation.meta.settings.toolExecution === "sequential" ||
    blocks.some(({ block }) => draft.lane.settings.sequentialTools.has(block.name));
  const calls = blocks.map(
    ({ contentIndex, block }, index): ToolCallState => ({
      invocationId: ids[index] as string,
      toolCallId: block.id,
      toolName: block.name,
      contentIndex,
      status: "planned",
      refusal: argumentsRefusal(message, block) ?? (offered.includes(block.name) ? undefined : "unknown"),
    }),
  );
  draft.enter({ at: "tools", batch: { responseId, sequential, calls } });
}

/**
 * Starts, closes or asks about each call. After this commit a crash leaves the outcome of those that start unknown,
 * and a `never` tool is not run again.
 * @param decisions By invocation id, in source order.
 */
export function startCalls(draft: Draft, decisions: ReadonlyMap<string, CallDecision>): void {
  for (const [invocationId, decision] of decisions) {
    const call = findCall(draft.state, invocationId) as OpenToolCall;
    if (decision.next === "run") start(draft, call, decision);
    else if (decision.next === "ask") ask(draft, call, decision);
    else if (decision.next === "await") awaitResult(draft, call, decision);
    else stageOutcome(draft, call, decision);
  }
  placeResults(draft);
}

/** The outcome of a call that ran. */
export function finishCall(draft: Draft, invocationId: string, end: CallEnd): void {
  stageOutcome(draft, findCall(draft.state, invocationId) as OpenToolCall, end);
  placeResults(draft);
}

/**
 * Gives error results to calls that are not running and will not run, and places what is ready.
 * @param calls By invocation id. One that had started comes with the end that its remains allow.
 * @param all For when these are all the open calls, and the operation ends once they are placed.
 */
export function closeCalls(
  draft: Draft,
  calls: ReadonlyMap<string, CallEnd | undefined>,
  all?: BatchEnd,
): void {
  // While this waited for its turn, a sibling may have placed the batch.
  if (draft.operation.state.at !== "tools") return;
  for (const [invocationId, end] of calls) {
    const call = findCall(draft.state, invocationId);
    if (!call || !isOpenCall(call)) continue;
    const outcome = end?.outcome ?? closingOutcome(draft, call, all);
    if (outcome) stageOutcome(draft, call, { ...end, outcome });
  }
  placeResults(draft);
  if (all && draft.operation.state.at !== "tools") endOperation(draft, all.ending);
}

/** The error of a call that is closed, unless an answer in time has overtaken the closing. */
function closingOutcome(
  draft: Draft,
  call: OpenToolCall,
  all: BatchEnd | undefined,
): ToolOutcome | undefined {
  if (call.status === "awaiting_result") {
    const end = externalEnd(call, draft.now) ?? (all && "stopped");
    return end === undefined || end === "resolved" ? undefined : unresolved(end);
  }
  const approval = decisionOn(call, draft.now);
  if (approval && approval.decision !== "approved") return refusal(call, approval);
  if (all) return all.unstarted;
  const isActive = draft.operation.state.capture.activeToolNames.includes(call.toolName);
  return approval && isActive ? undefined : refusal(call, approval);
}

/** Gives the next result to be placed the details that memory left out, from its call as it is stored. */
export function restoreResult(draft: Draft, stored: ToolCallState): void {
  updateCall(draft, stored, stored);
}

function start(
  draft: Draft,
  call: OpenToolCall,
  { final, replay, guarded }: CallDecision & { next: "run" },
): void {
  const earlier = call.status === "effect_pending" ? call : undefined;
  const before = earlier?.replays ?? 0;
  // Under a host the count says only that the call was replayed, and so never reaches the bound.
  const counts = earlier && !earlier.suspended && !(draft.lane.settings.hosting && before > 0);
  updateCall(draft, call, {
    status: "effect_pending",
    ...final,
    approval: call.status === "planned" ? undefined : call.approval,
    startedAt: earlier?.startedAt ?? draft.now,
    replay,
    replays: before + (counts ? 1 : 0),
    waits: earlier?.waits,
    guarded: earlier?.guarded || guarded || undefined,
  });
  if (earlier)
    mark(draft, { kind: "entry", invocationId: call.invocationId, replay: !earlier.suspended || undefined });
  announceStart(draft, call, final.args);
}

function announceStart(draft: Draft, call: OpenToolCall, args: JsonObject): void {
  draft.emitLazily("tool_start", () => ({ type: "tool_start", ...runningTool({ ...call, args }) }));
}

function awaitResult(draft: Draft, call: OpenToolCall, decision: CallDecision & { next: "await" }): void {
  const { final, timeoutMs, client, interruptible, guarded } = decision;
  updateCall(draft, call, {
    status: "awaiting_result",
    ...final,
    approval: decisionOn(call, draft.now),
    startedAt: draft.now,
    expiresAt: deadline(draft, timeoutMs),
    client,
    interruptible,
    guarded: guarded || undefined,
  });
  announceStart(draft, call, final.args);
  interruptCalls(draft);
}

function deadline({ now }: Draft, timeoutMs = Number.POSITIVE_INFINITY): number | undefined {
  return now + timeoutMs <= LAST_DATE ? now + timeoutMs : undefined;
}

function ask(draft: Draft, call: OpenToolCall, decision: CallDecision & { next: "ask" }): void {
  const { final, timeoutMs, editError } = decision;
  const expiresAt = deadline(draft, timeoutMs);
  // A second question gets an id of its own, or a repeat of the first answer would decide it unseen.
  const invocationId =
    call.status === "planned" ? call.invocationId : renewedId(call.invocationId, draft.newId());
  updateCall(draft, call, { status: "awaiting_approval", ...final, expiresAt, editError }, invocationId);
  const { toolName } = call;
  draft.emit({
    type: "approval_requested",
    invocationId,
    toolName,
    args: effectiveArguments(final),
    expiresAt,
    editError,
  });
}

/** Gives a call its outcome, and deletes what it had stored along the way. */
function stageOutcome(draft: Draft, call: OpenToolCall, end: CallEnd): void {
  const { invocationId, toolCallId, toolName } = call;
  if ("waits" in call) setWaits(draft, invocationId, []);
  const final = call.status === "planned" ? end.final : call;
  const approval = decisionOn(call, draft.now);
  if (call.status === "awaiting_approval" && approval && !call.approval)
    draft.emit({ type: "approval_decided", invocationId, toolName, ...approval });
  const startedAt = "startedAt" in call ? call.startedAt : undefined;
  if (startedAt === undefined) {
    const args = final?.args ?? modelArguments(draft, call);
    draft.emit({ type: "tool_start", ...runningTool({ ...call, args, approval }) });
  }

  const { content, details, isError, usage, terminate, json } = refuseResultFiles(
    draft,
    fitOutcome(draft, end.outcome),
  );
  const role = "toolResult" as const;
  const message = frozen({
    role,
    toolCallId,
    toolName,
    content,
    details,
    editedArgs: final?.edited,
    isError,
    timestamp: draft.now,
  });
  const result = {
    type: "message",
    message,
    args: final?.rewritten ? effectiveArguments(final) : undefined,
    parsedHash: final?.parsedHash,
    json: isError ? undefined : json,
    approval,
    // An answer that is repeated is judged by whose call it was.
    actor: approval || call.status === "awaiting_result" ? draft.operation.meta.actor : undefined,
    external: call.status === "awaiting_result" ? { client: call.client, by: call.by } : undefined,
    startedAt,
    recovered: end.recovered,
    causes: end.outcome.causes,
  } as const;
  const status = "outcome_ready";
  updateCall(draft, call, { status, result, terminate, mistake: end.outcome.mistake });
  const callCount = draft.at<"tools">().batch.calls.length;
  draft.emitLazily("tool_end", () => ({
    type: "tool_end",
    ...finishedTool(holdCall({ ...call, status, result, terminate } as const, callCount)),
  }));
  if (usage) charge(draft, { source: "tool", entryId: invocationId, usage });

  for (const name of end.memoNames ?? []) draft.write(write.delete(addresses.memo(invocationId, name)));
  if (end.hasCheckpoint) draft.write(write.delete(addresses.toolCheckpoint(invocationId)));
  if (call.status === "awaiting_result" && call.ended === "resolved")
    draft.write(write.delete(addresses.externalResult(invocationId)));
}

/**
 * Places the staged results that no earlier call holds back. With the last of them, the turn ends.
 * One whose details memory has left out waits for `restoreResult`, so no commit takes many large results at once.
 */
function placeResults(draft: Draft): void {
  let terminate = true;
  let allMistakes = true;
  for (const call of draft.at<"tools">().batch.calls) {
    if (call.status === "outcome_ready" && !call.result.message.leftOut) {
      draft.place(call.result, call.invocationId);
      updateCall(draft, call, { status: "completed", terminate: call.terminate, mistake: call.mistake });
    } else if (call.status !== "completed") {
      return;
    }
    terminate &&= call.terminate === true;
    allMistakes &&= call.mistake === true;
  }
  if (allMistakes) countMistakenTurn(draft);
  draft.emit({ type: "turn_end" });
  draft.enter({ at: "checkpoint", next: terminate ? "finish" : "assistant" });
}
