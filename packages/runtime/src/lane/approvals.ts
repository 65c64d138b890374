import { hasExpired, type ToolCallState } from "@keelson/core/internal";
import { type ApprovalDecision, type Context, checkName, checkOptions, frozen } from "@keelson/session";
import { updateCall } from "../drive/tools/batch-state.ts";
import { ApprovalConflict, ApprovalNotFound } from "../errors.ts";
import { findCall, wakeAncestors } from "./family.ts";
import type { LaneKernel } from "./kernel.ts";
import { optionalText } from "./request.ts";
import type { Transaction } from "./transaction.ts";

/** Who decides, and for a denial why. The model is told the reason. */
export interface DecisionOptions {
  readonly by?: string;
  readonly reason?: string;
}

/** Stores the first decision on a call of any lane, and returns the one that stands. */
export function decide(
  lane: LaneKernel,
  invocationId: string,
  decision: "approved" | "denied",
  options: DecisionOptions,
  context: Context,
): Promise<ApprovalDecision> {
  const { hub } = lane;
  checkName(invocationId, "invocationId");
  checkOptions(options, "a decision", ["by", "reason"]);
  const by = optionalText(options.by, "by");
  const reason = optionalText(options.reason, "reason");
  return lane.durably(context, async (own) => {
    // The call may be a subagent's, and its id is all that the caller has.
    const owner = [lane, ...hub.lanes.values()].find((candidate) => findCall(candidate, invocationId));
    const call = owner && findCall(owner, invocationId);
    let standing = call && decisionOn(call, own.now);
    if (owner && call?.status === "awaiting_approval" && !standing && !own.on(owner).cancelled) {
      standing = frozen({ decision, by, reason, decidedAt: own.now });
      recordDecision(own.on(owner), call, standing);
    }
    if (!standing) {
      const entry = await hub.session.getEntry(invocationId, context);
      standing = entry?.type === "message" ? entry.approval : undefined;
    }
    if (!standing) throw new ApprovalNotFound(invocationId);
    if ((standing.decision === "approved") !== (decision === "approved"))
      throw new ApprovalConflict(invocationId, standing);
    return standing;
  });
}

/** The decision that stands on a call, an expiry that nobody has stored yet included. */
export function decisionOn(call: ToolCallState, now: number): ApprovalDecision | undefined {
  if (call.status === "outcome_ready") return call.result.approval;
  if (call.status === "planned" || call.status === "completed") return undefined;
  const expired = call.status === "awaiting_approval" && hasExpired(call, now);
  return call.approval ?? (expired ? { decision: "expired", decidedAt: call.expiresAt ?? now } : undefined);
}

function recordDecision(
  tx: Transaction,
  call: ToolCallState<"awaiting_approval">,
  approval: ApprovalDecision,
): void {
  updateCall(tx, call, { ...call, approval });
  tx.emit({
    type: "approval_decided",
    invocationId: call.invocationId,
    toolName: call.toolName,
    ...approval,
  });
  tx.onCommit(() => {
    tx.lane.drive?.wake();
    wakeAncestors(tx.lane);
  });
}
