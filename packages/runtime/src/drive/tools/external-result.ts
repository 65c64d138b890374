import {
  addresses,
  type CallEnd,
  HarnessFault,
  type ToolCallState,
  type ToolOutcome,
  WITHHELD,
} from "@keelson/core/internal";
import { errorMessage, type JsonValue } from "@keelson/session";
import { toToolOutcome } from "../../input/tool-result.ts";
import type { ExternalTool } from "../../tool.ts";
import type { Drive } from "../drive.ts";
import { checkResult } from "./after-tool.ts";

type Resolved = ToolCallState<"awaiting_result">;

/** The end of an external call that was resolved: what it was given, as its tool and `after_tool` leave that. */
export async function readExternalResult(drive: Drive, call: Resolved): Promise<CallEnd> {
  const { shared, lane, context } = drive;
  const address = addresses.externalResult(call.invocationId);
  const stored = await shared.session.getValue(address, context);
  if (!stored) throw HarnessFault.corrupt(lane.name, address);
  const tool = lane.agent?.tools.get(call.toolName)?.tool;
  const given = toToolOutcome(stored.result);
  // A process without the agent's code, such as one that only aborts, cannot stand in for its checks.
  if (!tool && call.guarded) return { outcome: { ...WITHHELD, usage: given.usage } };
  const outcome = tool?.external && !given.isError && (await convert(drive, tool, call, stored.result));
  return { outcome: await checkResult(drive, call, outcome || given) };
}

async function convert(
  drive: Drive,
  tool: ExternalTool,
  { invocationId, toolCallId, args, parsed = args }: Resolved,
  result: JsonValue,
): Promise<ToolOutcome | undefined> {
  if (!tool.toResult) return undefined;
  try {
    const call = { invocationId, toolCallId, args: parsed };
    return toToolOutcome(await drive.effects.guard(() => tool.toResult?.(result, call)));
  } catch (error) {
    if (drive.shared.stopped) throw drive.shared.stopped;
    const content = `The tool did run, but its result cannot be shown. ${errorMessage(error)}`;
    return toToolOutcome({ content, isError: true });
  }
}
