import { type CommandOptions, decideCall, findCall } from "@keelson/core/internal";
import { type ApprovalDecision, type Context, checkName, checkOptions, optionalText } from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { ApprovalConflict, ApprovalNotFound } from "../errors.ts";

/** Who decides, and for a denial why. The model is told the reason. */
export interface DecisionOptions {
  readonly by?: string;
  readonly reason?: string;
}

/** Who approves, and any arguments that are to run in place of the model's. */
export type ApproveOptions = CommandOptions<"approve">;

/** Stores the first decision on a call of any lane, and returns the one that stands. */
export function decide(
  lane: LiveLane,
  invocationId: string,
  decision: "approved" | "denied",
  options: DecisionOptions,
  context: Context,
): Promise<ApprovalDecision> {
  const { lanes, session } = lane.shared;
  checkName(invocationId, "invocationId");
  checkOptions(options, "a decision", ["by", "reason"]);
  const by = optionalText(options.by, "by");
  const reason = optionalText(options.reason, "reason");
  return commitDurably(lane, context, async (tx) => {
    // The call may be a subagent's, and its id is all that the caller has.
    const owner = [...lanes.values()].find(({ state }) => findCall(state, invocationId));
    let standing = owner && decideCall(tx.on(owner), invocationId, { decision, by, reason });
    if (!standing) {
      const entry = await session.getEntry(invocationId, context);
      standing = entry?.type === "message" ? entry.approval : undefined;
    }
    if (!standing) throw new ApprovalNotFound(invocationId);
    if ((standing.decision === "approved") !== (decision === "approved"))
      throw new ApprovalConflict(invocationId, standing);
    return standing;
  });
}
