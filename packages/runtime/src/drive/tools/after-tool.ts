import { isDeepStrictEqual } from "node:util";
import {
  addresses,
  callRef,
  type ToolCallState,
  type ToolOutcome,
  unknownOutcome,
  WITHHELD,
} from "@keelson/core/internal";
import { frozen, InvalidInput, isContent } from "@keelson/session";
import { commit } from "../../commit/committer.ts";
import { HookFailed } from "../../errors.ts";
import { holdsJson, toToolOutcome } from "../../input/tool-result.ts";
import type { Drive } from "../drive.ts";
import { type HookCaller, runHook } from "../run-hook.ts";
import { withEffects } from "../step.ts";

type Started = ToolCallState<"effect_pending" | "awaiting_result">;
type Named = Pick<Started, "invocationId" | "toolCallId" | "toolName" | "args">;

/** A tool's result as `after_tool` leaves it. If that fails, only what the tool spent is kept. */
export async function checkResult(drive: HookCaller, call: Named, result: ToolOutcome): Promise<ToolOutcome> {
  if (!drive.shared.hooks.has("after_tool")) return result;
  return (await afterTool(drive, call, result)) ?? { ...WITHHELD, usage: result.usage };
}

/** The result of a call whose outcome is lost, with its last checkpoint if that passes `after_tool`. */
export async function lostOutcome(drive: Drive, call: Started, why: string): Promise<ToolOutcome> {
  const { shared, lane, context } = drive;
  // Through the line, so that it reads a checkpoint that was still queued there.
  const checkpoint = await commit(lane, context, () =>
    shared.session.getValue(addresses.toolCheckpoint(call.invocationId), context),
  );
  // A process without the agent's code, such as one that only aborts, cannot stand in for its hook.
  const showable = checkpoint && (!call.guarded || shared.hooks.has("after_tool"));
  return unknownOutcome(why, showable ? await afterTool(drive, call, toToolOutcome(checkpoint)) : undefined);
}

async function afterTool(
  drive: HookCaller,
  call: Named,
  outcome: ToolOutcome,
): Promise<ToolOutcome | undefined> {
  // No handler sees this mark, or one that spread the result around its own text would pass that off as a value.
  let { json } = outcome;
  const unmarked = (each: ToolOutcome) => (each.json ? frozen({ ...each, json: undefined }) : each);
  try {
    const first = { ...callRef(call), args: call.args, result: unmarked(outcome) };
    const checking = runHook(drive, "after_tool", first, (event, answer) => {
      const { content = event.result.content, isError = event.result.isError } = answer;
      if (typeof content !== "string" && !isContent(content))
        throw new InvalidInput("Its content must be text, or an array of text and image blocks.");
      const { details, usage, terminate } = { ...event.result, ...answer };
      const result = toToolOutcome({ content, details, isError, usage, terminate });
      if (answer.json && !holdsJson(result))
        throw new InvalidInput("It sets json, so its content must be the JSON text of a value.");
      if (answer.json) json = true;
      else if (!isDeepStrictEqual(result.content, event.result.content)) json = undefined;
      return { ...event, result };
    });
    const { result } = await withEffects(checking);
    return json ? frozen({ ...result, json }) : result;
  } catch (error) {
    if (error instanceof HookFailed) return undefined;
    throw error;
  }
}
