import { addresses, type ToolCallState } from "@keelson/core";
import { InvalidInput, isContent } from "@keelson/session";
import { HookFailed } from "../../errors.ts";
import { type ToolOutcome, toToolOutcome } from "../../input/tool-result.ts";
import type { Drive } from "../drive.ts";
import { runHook } from "../run-hook.ts";
import { callRef } from "./batch-state.ts";
import { unknownOutcome, WITHHELD } from "./outcomes.ts";

type Started = ToolCallState<"effect_pending">;

/** A tool's result as `after_tool` leaves it. If that fails, only what the tool spent is kept. */
export async function checkResult(drive: Drive, call: Started, result: ToolOutcome): Promise<ToolOutcome> {
  return (await afterTool(drive, call, result)) ?? { ...WITHHELD, usage: result.usage };
}

/** The result of a call whose outcome is lost, with its last checkpoint if that passes `after_tool`. */
export async function lostOutcome(drive: Drive, call: Started, why: string): Promise<ToolOutcome> {
  const { hub, lane, context } = drive;
  // Through the line, so that it reads a checkpoint that was still queued there.
  const checkpoint = await lane.command(context, () =>
    hub.session.getValue(addresses.toolCheckpoint(call.invocationId), context),
  );
  // A process without the agent's code, such as one that only aborts, cannot stand in for its hook.
  const showable = checkpoint && (!call.guarded || hub.hooks.has("after_tool"));
  return unknownOutcome(why, showable ? await afterTool(drive, call, toToolOutcome(checkpoint)) : undefined);
}

async function afterTool(drive: Drive, call: Started, result: ToolOutcome): Promise<ToolOutcome | undefined> {
  try {
    const first = { ...callRef(call), args: call.args, result };
    const last = await runHook(drive, "after_tool", first, (event, answer) => {
      const { content = event.result.content, isError = event.result.isError } = answer;
      if (typeof content !== "string" && !isContent(content))
        throw new InvalidInput("Its content must be text, or an array of text and image blocks.");
      const { details, usage, terminate } = { ...event.result, ...answer };
      return { ...event, result: toToolOutcome({ content, details, isError, usage, terminate }) };
    });
    return last.result;
  } catch (error) {
    if (error instanceof HookFailed) return undefined;
    throw error;
  }
}
