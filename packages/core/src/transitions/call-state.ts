import { frozen, type JsonObject } from "@keelson/session";
import type { ToolCallRef } from "../observe/snapshot.ts";
import { findCall } from "../state/family.ts";
import type { ToolCallIdentity, ToolCallProgress, ToolCallState } from "../state/tool-batch.ts";
import type { Draft } from "./draft.ts";
import { markWaits } from "./marks.ts";

type Started = ToolCallState<"effect_pending">;

/** How events and hooks name a call. */
export function callRef({ invocationId, toolCallId, toolName }: ToolCallRef): ToolCallRef {
  return { invocationId, toolCallId, toolName };
}

/** The arguments that the model gave a call. */
export function modelArguments(draft: Draft, call: ToolCallIdentity): JsonObject {
  const entry = draft.findEntry(draft.at<"tools">().batch.responseId);
  const block = entry?.type === "message" ? entry.message.content[call.contentIndex] : undefined;
  return typeof block === "object" && block.type === "toolCall" ? block.arguments : {};
}

/**
 * Moves one call on.
 * @param newId Replaces the id of a call that has not started.
 */
export function updateCall(
  draft: Draft,
  call: ToolCallIdentity,
  progress: ToolCallProgress,
  newId = call.invocationId,
): void {
  const { batch } = draft.at<"tools">();
  // V8's array methods are many times slower on a frozen array than on its copy.
  const calls = [...batch.calls];
  const index = calls.findIndex(({ invocationId }) => invocationId === call.invocationId);
  const { toolCallId, toolName, contentIndex } = call;
  const next = frozen({ invocationId: newId, toolCallId, toolName, contentIndex, ...progress });
  markWaits(draft, calls[index] as ToolCallState, next);
  calls[index] = next;
  draft.enter({ at: "tools", batch: { ...batch, calls: Object.freeze(calls) } });
}

/** Changes some fields of a call, if it has started and has no outcome, and if `changesOf` gives any. */
export function amendCall(
  draft: Draft,
  invocationId: string,
  changesOf: (call: Started) => Partial<Started> | false,
): void {
  const call = findCall(draft.state, invocationId);
  if (call?.status !== "effect_pending") return;
  const changes = changesOf(call);
  if (changes) updateCall(draft, call, { ...call, ...changes });
}

/** A call that gets somewhere earns its replays anew. */
export function noteProgress(draft: Draft, invocationId: string): void {
  amendCall(draft, invocationId, ({ replays }) => replays > 0 && { replays: 0 });
}

/** A wait for a child follows that child's state by itself, so only the child's end has to wake the call. */
export function wakeParentCall(draft: Draft): void {
  const [parent] = draft.ancestors();
  if (parent) amendCall(parent.lane, parent.invocationId, ({ wait }) => !!wait && { wait: undefined });
}
