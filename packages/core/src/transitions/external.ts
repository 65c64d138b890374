// A call of an external tool gets its result from outside, through `resolve`.
//
// Why one ending wins: a result, an interruption and an abort are each a commit on the session's line, and each looks
// first at what is stored. The timeout needs no commit: it is a stored time, which every later commit compares with its
// own. `resolve` only stores the result, since the process that takes it may have none of the agent's code. A drive
// then makes it the call's outcome, and that commit deletes it.
import { write } from "@keelson/session";
import { addresses } from "../state/addresses.ts";
import { findCall } from "../state/family.ts";
import { type ExternalResult, externalEnd, type ToolCallState } from "../state/tool-batch.ts";
import { updateCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";

/** A result from outside. */
export interface Resolution {
  readonly result: ExternalResult;
  /** Tells a repeat from another result, once this one is deleted. */
  readonly fingerprint: string;
  readonly by?: string;
}

/** Stores a result for an external call, if that still waits for one. Says whether it did. */
export function resolveCall(
  draft: Draft,
  invocationId: string,
  { result, fingerprint, by }: Resolution,
): boolean {
  if (!endWait(draft, invocationId, { ended: "resolved", by })) return false;
  draft.write(write.set(addresses.externalResult(invocationId), result));
  draft.write(write.set(addresses.resolved(invocationId), fingerprint));
  return true;
}

/** Ends an external call's wait because of a message, if it still waits. Says whether it did. */
export function interruptExternalCall(draft: Draft, invocationId: string): boolean {
  return endWait(draft, invocationId, { ended: "interrupted" });
}

/** The external call with this id, if it still waits for its result. */
export function awaitedCall(
  draft: Draft,
  invocationId: string,
): ToolCallState<"awaiting_result"> | undefined {
  const call = findCall(draft.state, invocationId);
  if (call?.status !== "awaiting_result" || externalEnd(call, draft.now) || draft.cancelled) return undefined;
  return call;
}

function endWait(
  draft: Draft,
  invocationId: string,
  end: Pick<ToolCallState<"awaiting_result">, "ended" | "by">,
): boolean {
  const call = awaitedCall(draft, invocationId);
  if (!call) return false;
  updateCall(draft, call, { ...call, ...end });
  return true;
}
