import { type ApprovalDecision, frozen, isJsonObject, type JsonObject } from "@keelson/session";
import { findCall } from "../state/family.ts";
import { decisionOn, type FinalArguments, type ToolCallState } from "../state/tool-batch.ts";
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
): FinalArguments {
  const edited = applyChanges(call.edited ?? modelArguments(draft, call), call.args, args);
  return { args, edited, rewritten: true, parsed: undefined, signature: undefined };
}

/** `own` with what differs between `before` and `after`. What a hook put into both is not for the model to see. */
function applyChanges(own: JsonObject, before: JsonObject, after: JsonObject): JsonObject {
  const field = (object: JsonObject, key: string) => (Object.hasOwn(object, key) ? object[key] : undefined);
  const fields = Object.entries(after).flatMap(([key, is]) => {
    const [mine, was] = [field(own, key), field(before, key)];
    if (JSON.stringify(is) === JSON.stringify(was)) return mine === undefined ? [] : [[key, mine]];
    const isNested = isJsonObject(is) && isJsonObject(was);
    return [[key, isNested ? applyChanges(isJsonObject(mine) ? mine : {}, was, is) : is]];
  });
  return Object.fromEntries(fields);
}
