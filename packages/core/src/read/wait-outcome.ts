import type { ApprovalDecision, Context, MessageBody, SessionReader } from "@keelson/session";
import { readOperations } from "../restore.ts";
import { addresses } from "../state/addresses.ts";
import { decisionOn, externalEnd, isSameCall, type ToolCallState } from "../state/tool-batch.ts";
import type { Question } from "../state/wait.ts";
import { unresolved } from "../transitions/call-outcomes.ts";

/** What has become of a question. `by` names who answered it, and a decision has its other fields too. */
export interface WaitOutcome extends Partial<Omit<ApprovalDecision, "decision">> {
  readonly status:
    | "open"
    | ApprovalDecision["decision"]
    | "resolved"
    /** A message ended the wait. */
    | "interrupted"
    /** Its run ended first. */
    | "stopped"
    /** Its decision was void, and the call waits under a new id. */
    | "asked_again";
}

type Asked = Pick<Question, "kind" | "invocationId">;

/** How a question stands, on any lane and also long after its run. Undefined if the session has no trace of it. */
export async function readWaitOutcome(
  session: SessionReader,
  asked: Asked,
  now: number,
  context: Context,
): Promise<WaitOutcome | undefined> {
  for (const { state } of (await readOperations(session, context)).values()) {
    const calls = state.at === "tools" ? state.batch.calls : [];
    const call = calls.find(({ invocationId }) => isSameCall(invocationId, asked.invocationId));
    if (!call || call.status === "completed") continue;
    if (call.invocationId !== asked.invocationId) return { status: "asked_again" };
    if (call.status === "outcome_ready") return ofResult(session, asked, call.result, context);
    const outcome = ofOpenCall(asked, call, now);
    const isStopped = outcome?.status === "open" && state.control.status === "cancel_requested";
    return isStopped ? { status: "stopped" } : outcome;
  }
  const entry = await session.getEntry(asked.invocationId, context);
  const isResult = entry?.type === "message" && entry.message.role === "toolResult";
  return isResult ? ofResult(session, asked, entry, context) : undefined;
}

function ofOpenCall({ kind }: Asked, call: ToolCallState, now: number): WaitOutcome | undefined {
  if (kind === "external")
    return call.status === "awaiting_result"
      ? { status: externalEnd(call, now) ?? "open", by: call.by }
      : undefined;
  const decision = decisionOn(call, now);
  if (decision) return ofDecision(decision);
  return call.status === "awaiting_approval" ? { status: "open" } : undefined;
}

async function ofResult(
  session: SessionReader,
  { kind, invocationId }: Asked,
  { approval, external, message }: MessageBody,
  context: Context,
): Promise<WaitOutcome | undefined> {
  if (kind === "approval") return approval ? ofDecision(approval) : { status: "stopped" };
  if (!external) return undefined;
  if (await session.getValue(addresses.resolved(invocationId), context))
    return { status: "resolved", by: external.by };
  // Only the words that the model was told say why no result came.
  const told = JSON.stringify(message.content);
  const ends = ["expired", "interrupted"] as const;
  return { status: ends.find((end) => JSON.stringify(unresolved(end).content) === told) ?? "stopped" };
}

function ofDecision({ decision, ...rest }: ApprovalDecision): WaitOutcome {
  return { status: decision, ...rest };
}
