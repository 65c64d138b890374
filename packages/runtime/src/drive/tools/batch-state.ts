import {
  addresses,
  argumentsRefusal,
  effectiveArguments,
  type FinalArguments,
  type OpenToolCall,
  type ToolBatch,
  type ToolCallIdentity,
  type ToolCallProgress,
  type ToolCallRef,
} from "@keelson/core/internal";
import {
  type AssistantMessage,
  entryIdTimestamp,
  frozen,
  type JsonObject,
  type Message,
  newEntryId,
  write,
} from "@keelson/session";
import type { ToolOutcome } from "../../input/tool-result.ts";
import { decisionOn } from "../../lane/approvals.ts";
import { charge } from "../../lane/charge.ts";
import { agentOf } from "../../lane/configuration.ts";
import type { LaneKernel } from "../../lane/kernel.ts";
import type { Transaction } from "../../lane/transaction.ts";

/** Plans a response's calls, and reserves the id of each one's result. */
export function planBatch(
  tx: Transaction,
  responseId: string,
  message: AssistantMessage,
  offered: readonly string[],
): ToolBatch {
  const blocks = [...message.content.entries()].flatMap(([contentIndex, block]) =>
    block.type === "toolCall" ? { contentIndex, block } : [],
  );
  const ids = blocks.map(() => newEntryId(entryIdTimestamp(responseId))).sort();
  const tools = agentOf(tx.lane)?.tools;
  return {
    responseId,
    sequential:
      tx.operation.meta.settings.toolExecution === "sequential" ||
      blocks.some(({ block }) => tools?.get(block.name)?.tool.executionMode === "sequential"),
    calls: blocks.map(({ contentIndex, block }, index) => ({
      invocationId: ids[index] as string,
      toolCallId: block.id,
      toolName: block.name,
      contentIndex,
      status: "planned",
      refusal: argumentsRefusal(message, block) ?? (offered.includes(block.name) ? undefined : "unknown"),
    })),
  };
}

/** The arguments that the model gave a call. */
export function modelArguments(lane: LaneKernel, responseId: string, call: ToolCallIdentity): JsonObject {
  const entry = lane.transcript.findLast(({ id }) => id === responseId);
  return entry?.type === "message" ? argumentsIn(entry.message, call) : {};
}

/** The same, from a response that is at hand. */
export function argumentsIn(response: Message, call: ToolCallIdentity): JsonObject {
  const block = response.content[call.contentIndex];
  return typeof block === "object" && block.type === "toolCall" ? block.arguments : {};
}

/** How events and hooks name a call. */
export function callRef({ invocationId, toolCallId, toolName }: ToolCallIdentity): ToolCallRef {
  return { invocationId, toolCallId, toolName };
}

/**
 * Moves one call on.
 * @param newId Replaces the id of a call that has not started.
 */
export function updateCall(
  tx: Transaction,
  call: ToolCallIdentity,
  progress: ToolCallProgress,
  newId = call.invocationId,
): void {
  const { batch } = tx.at<"tools">();
  const index = batch.calls.findIndex(({ invocationId }) => invocationId === call.invocationId);
  const next = frozen({
    ...callRef(call),
    contentIndex: call.contentIndex,
    ...progress,
    invocationId: newId,
  });
  tx.enter({ at: "tools", batch: { ...batch, calls: Object.freeze(batch.calls.with(index, next)) } });
}

/** What goes with an outcome when it is staged. */
export interface Staging {
  /** The names of the memos that the call stored. */
  readonly memoNames?: Iterable<string>;
  readonly hasCheckpoint?: boolean;
  readonly recovered?: true;
  /** For a call that never got as far as storing them. */
  readonly final?: FinalArguments;
}

/** Gives a call its outcome, and deletes what it had stored along the way. */
export function stageOutcome(
  tx: Transaction,
  call: OpenToolCall,
  outcome: ToolOutcome,
  staging: Staging = {},
): void {
  const { invocationId, toolCallId, toolName } = call;
  const final = call.status === "planned" ? staging.final : call;
  const approval = decisionOn(call, tx.now);
  if (call.status === "awaiting_approval" && approval && !call.approval) {
    tx.emit({ type: "approval_decided", invocationId, toolName, ...approval });
  }
  if (call.status !== "effect_pending") {
    const args = final?.args ?? modelArguments(tx.lane, tx.at<"tools">().batch.responseId, call);
    tx.emit({ type: "tool_start", ...callRef(call), args });
  }

  const { content, details, isError, usage, terminate } = outcome;
  const message = frozen({
    role: "toolResult" as const,
    toolCallId,
    toolName,
    content,
    details,
    isError,
    timestamp: tx.now,
  });
  const result = {
    type: "message",
    message,
    args: final?.rewritten ? effectiveArguments(final) : undefined,
    approval,
    startedAt: call.status === "effect_pending" ? call.startedAt : undefined,
    recovered: staging.recovered,
  } as const;
  updateCall(tx, call, { status: "outcome_ready", result, terminate });
  tx.emit({ type: "tool_end", ...callRef(call), result: message });
  if (usage) charge(tx, { source: "tool", entryId: invocationId, usage });

  for (const name of staging.memoNames ?? []) tx.write(write.delete(addresses.memo(invocationId, name)));
  if (staging.hasCheckpoint) tx.write(write.delete(addresses.toolCheckpoint(invocationId)));
  tx.onCommit(() => tx.lane.toolUpdates.delete(invocationId));
}

/** Places the staged results that no earlier call holds back. With the last of them, the turn ends. */
export function placeResults(tx: Transaction): void {
  let terminate = true;
  for (const call of tx.at<"tools">().batch.calls) {
    if (call.status === "outcome_ready") {
      tx.place(call.result, call.invocationId);
      updateCall(tx, call, { status: "completed", terminate: call.terminate });
    } else if (call.status !== "completed") {
      return;
    }
    terminate &&= call.terminate === true;
  }
  tx.emit({ type: "turn_end" });
  tx.enter({ at: "checkpoint", next: terminate ? "finish" : "assistant" });
}
