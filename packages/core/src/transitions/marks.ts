// What transitions leave for the timeline. `state/marks.ts` says what marks are.
import { type AssistantMessage, entryIdTimestamp, write } from "@keelson/session";
import { previewOf } from "../preview.ts";
import { addresses, type StoredResult } from "../state/addresses.ts";
import { type ClassifiedOperation, findCall } from "../state/family.ts";
import {
  briefError,
  type MarkBody,
  type Pickup,
  spendIn,
  spendOf,
  type UnstoredRequest,
} from "../state/marks.ts";
import type { Operation, OperationState } from "../state/operation.ts";
import type { ToolCallState } from "../state/tool-batch.ts";
import { callWaits, dueAt, ownWaits } from "../waits.ts";
import type { Draft } from "./draft.ts";

/** A run that is taken up sooner than this after it could move has only waited for its timer or its turn. */
export const MIN_DOWNTIME_MS = 1000;

/** Adds a mark to the open operation. Its key is its own `seq`, which no other has. */
export function mark(draft: Draft, body: MarkBody | Pickup): void {
  const { around, writes } = draft.plan;
  const address = addresses.mark(draft.operation.meta.id, around.lastSeq + writes.length + 1);
  draft.write(write.set(address, { at: draft.now, ...body }));
}

/** Marks a change in what a call waits for. */
export function markWaits(draft: Draft, before: ToolCallState, after: ToolCallState): void {
  if (callWaits(before).length + callWaits(after).length === 0) return;
  const waits = markedWaits(after);
  if (JSON.stringify(markedWaits(before)) !== JSON.stringify(waits))
    mark(draft, { kind: "waits", invocationId: after.invocationId, waits });
}

function markedWaits(call: ToolCallState) {
  return callWaits(call).map((wait) => ({
    kind: wait.kind,
    name: "name" in wait ? wait.name : call.toolName,
    until: wait.until,
  }));
}

/** Marks the end of the request in flight, whose response is not going to be an entry. */
export function markRequest(
  draft: Draft,
  kind: UnstoredRequest["kind"],
  { message, error, recovered }: Pick<UnstoredRequest, "error" | "recovered"> & { message?: Answered },
): void {
  mark(draft, {
    kind,
    provider: message?.provider,
    model: message?.model,
    startedAt: requestStart(draft.operation) ?? draft.now,
    error: error && briefError(error),
    recovered,
    ...(message && spendOf(message.usage)),
  });
}

type Answered = Pick<AssistantMessage, "provider" | "model" | "usage">;

/** When the request in flight was intended, if there is one and that is known. */
export function requestStart({ state }: Operation): number | undefined {
  if ("request" in state) return entryIdTimestamp(state.request.responseId);
  return state.at === "summary.effect_pending" ? state.since : undefined;
}

/** The mark for a drive that starts now, if the operation may have been without one for longer than it had to. */
export function pickupOf(operation: ClassifiedOperation, now: number, lastSeq: number): Pickup | undefined {
  const pickup = { kind: "pickup", at: now, afterSeq: lastSeq } as const;
  if (hasOpenEffect(operation.state)) return { ...pickup, since: lastWorkAt(operation), lost: true };
  // An abort ends a wait at a time that is not stored, and when a subagent could move is for its own marks to say.
  if (operation.state.control.status !== "running") return undefined;
  const waits = ownWaits(operation);
  if (waits.some(({ kind }) => kind === "child")) return undefined;
  // A run is due to ask its quota again well before it can go on.
  const heldUntil = waits[0]?.kind === "quota" ? waits[0].until : 0;
  const since = Math.max(lastWorkAt(operation), dueAt(operation, now) ?? now, heldUntil);
  return now - since >= MIN_DOWNTIME_MS ? { ...pickup, since } : undefined;
}

/** No drive gives up its lane while an effect is under way, so one that finds this has come after a stop. */
function hasOpenEffect(state: OperationState): boolean {
  if (state.at !== "tools") return state.at.endsWith(".effect_pending");
  return state.batch.calls.some((call) => call.status === "effect_pending" && !call.suspended);
}

function lastWorkAt(operation: ClassifiedOperation): number {
  const { meta, state, children = {} } = operation;
  let last = requestStart(operation) ?? meta.startedAt;
  for (const call of state.at === "tools" ? state.batch.calls : []) {
    if ("startedAt" in call) last = Math.max(last, call.startedAt);
    if (call.status === "outcome_ready") last = Math.max(last, call.result.message.timestamp);
    for (const child of children[call.invocationId] ?? [])
      if (!child.meta.background) last = Math.max(last, lastWorkAt(child));
  }
  return last;
}

/** Once a run has its prompt: links it to the call that started it, if one did. */
export function markDelegation(draft: Draft): void {
  const { id, parent, background, startedAt, promptEntryIds } = draft.operation.meta;
  const caller = (parent ?? background)?.lane;
  if (caller === undefined) return;
  const state = draft.plan.around.lanes.get(caller)?.state;
  const invocationId = parent?.invocationId ?? id;
  const call = state && findCall(state, invocationId);
  if (!call) return;
  const task = draft.findEntry(promptEntryIds?.[0]);
  draft.write(
    write.set(addresses.delegation(id), {
      name: call.toolName,
      task: task ? previewOf(task) : "",
      taskId: task?.id,
      lane: draft.state.name,
      invocationId,
      parent: { lane: caller, runId: (state.operation as Operation).meta.id },
      background: background && true,
      startedAt,
    }),
  );
}

/** Stores how a subagent's run ends. */
export function markDelegationEnd(draft: Draft, result: StoredResult): void {
  const { runId, kind: status, endedAt } = result;
  draft.write(write.set(addresses.delegationEnd(runId), { status, endedAt, ...spendIn(result) }));
}
