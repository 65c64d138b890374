import {
  type ApprovalDecision,
  frozen,
  isJsonObject,
  type JsonObject,
  type JsonValue,
} from "@keelson/session";
import { findCall } from "../state/family.ts";
import { decisionOn, finalArguments, type ToolCallState } from "../state/tool-batch.ts";
import { modelArguments, updateCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";

/**
 * Stores the first decision on a call that waits for one. Returns the decision that stands, if any does.
 * @param edit The decision's `args` with any defaults filled in.
 */
export function decideCall(
  draft: Draft,
  invocationId: string,
  decision: Omit<ApprovalDecision, "decidedAt">,
  edit = decision.args,
): ApprovalDecision | undefined {
  const call = findCall(draft.state, invocationId);
  const standing = call && decisionOn(call, draft.now);
  if (standing || call?.status !== "awaiting_approval" || draft.cancelled) return standing;
  const approval = frozen({ ...decision, decidedAt: draft.now });
  updateCall(draft, call, { ...call, ...(edit && editedArguments(draft, call, edit)), approval });
  draft.emit({ type: "approval_decided", invocationId, toolName: call.toolName, ...approval });
  return approval;
}

/** They have no signature, so they run only if the tool's schema takes them and leaves them as they are. */
function editedArguments(
  draft: Draft,
  call: ToolCallState<"awaiting_approval">,
  args: JsonObject,
): Partial<ToolCallState<"awaiting_approval">> {
  const edited = applyChanges(call.edited ?? modelArguments(draft, call), call.args, args) as JsonObject;
  const unedited = finalArguments(call);
  return { args, edited, unedited, rewritten: true, parsed: undefined, signature: undefined };
}

type Part = JsonValue | undefined;

/** `own` with what differs between `before` and `after`. What a hook put into both is not for the model to see. */
function applyChanges(own: Part, before: Part, after: JsonValue): Part {
  if (JSON.stringify(after) === JSON.stringify(before)) return own;
  const part = (whole: Part, key: string | number) =>
    whole && typeof whole === "object" && Object.hasOwn(whole, key) ? (whole as JsonObject)[key] : undefined;
  const changed = (value: JsonValue, key: string | number) =>
    applyChanges(part(own, key), part(before, key), value);
  if (Array.isArray(after) && Array.isArray(before))
    return after.map(changed).filter((item) => item !== undefined);
  if (!isJsonObject(after) || !isJsonObject(before)) return after;
  const fields = Object.entries(after).map(([key, value]) => [key, changed(value, key)]);
  return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
}
