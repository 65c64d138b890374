import { hasEnded, type OperationError, type OperationResult, type Outcome } from "@keelson/core";
import {
  type Context,
  checkOptions,
  messageText,
  type ToolResultMessage,
  unwrap,
  withoutAbortSignal,
} from "@keelson/session";
import { waitForChild } from "../drive/tools/invocation.ts";
import type { Schema } from "../input/schema.ts";
import { type AgentProfile, defineTool, type Tool, type ToolResult } from "../tool.ts";
import type { AgentLane } from "./lane.ts";

/** What makes a subagent. */
export interface SubagentOptions extends AgentProfile {
  readonly name: string;
  /** Tells the parent's model when to use it. */
  readonly description: string;
  /** A schema that its answer must match. The parent then gets that JSON. */
  readonly output?: Schema;
}

/** A tool that hands a task to another agent, on a lane of its own in the same session. */
export function subagent(options: SubagentOptions): Tool<{ task: string }> {
  checkOptions(options, "subagent", [
    "name",
    "description",
    "systemPrompt",
    "model",
    "fallback",
    "tools",
    "output",
  ]);
  const { name, description, output, ...profile } = options;
  return defineTool({
    name,
    description,
    parameters: {
      type: "object",
      properties: { task: { type: "string", description: "The whole task. The agent sees nothing else." } },
      required: ["task"],
    },
    profile,
    // The lane and the run are named after the invocation, so a replay finds the same child and goes on with it.
    replay: "safe",
    async execute({ task }, call) {
      // An abort reaches the child through `parent`, durably. This call stays to hear how it ended.
      const context = withoutAbortSignal(call.context);
      const lane = await call.harness.lane(`${name}/${call.invocationId}`, { profile: name }, context);
      const stop = () => void lane.requestAbort(call.invocationId, context).catch(() => {});
      call.signal.addEventListener("abort", stop);
      let outcome: Outcome<unknown> = unwrap(
        await lane.prompt({ prompt: task, operationId: call.invocationId, output, parent: call }, context),
      );
      while (outcome.kind === "action_required") outcome = unwrap(await lane.executeAction(context));

      if (!hasEnded(outcome)) return waitForChild();
      return { ...(await report(outcome, lane, context)), details: { lane: lane.name } };
    },
  });
}

/** What the parent's model is told. It never takes part of an answer for the whole. */
async function report(
  result: OperationResult<unknown>,
  lane: AgentLane,
  context: Context,
): Promise<ToolResult> {
  const { kind, error, finalMessage, output } = result;
  if (kind !== "completed")
    return { content: `The subagent did not finish: ${reasonFor(error)}`, isError: true };
  if (output !== undefined) return { content: JSON.stringify(output) };
  if (!finalMessage) return { content: "" };
  const text = messageText(finalMessage);
  const calls = finalMessage.content.filter(({ type }) => type === "toolCall").length;
  if (calls > 0) {
    // Its tools ended the run with `terminate`, so their results are its answer.
    const lead = text ? [{ type: "text", text: `${text}\n` } as const] : [];
    const results = await lastResults(lane, result.tipId as string, calls, context);
    const isError = results.some((result) => result.isError);
    return { content: [...lead, ...results.flatMap(({ content }) => content)], isError };
  }
  if (finalMessage.stopReason !== "length") return { content: text };
  const warning =
    "The subagent reached its output limit, so its answer is cut short. Ask it for less at a time.";
  return { content: `${warning} This is what it wrote:\n${text}`, isError: true };
}

/** A provider's or the application's own error text can name accounts and quote secrets, so it stays in the child. */
function reasonFor(error: OperationError | undefined): string {
  if (!error) return "it was aborted.";
  const isOurs = ["limit_reached", "invalid_output", "invalid_tool_calls"].includes(error.code);
  return isOurs ? error.message : `it failed with ${error.code}.`;
}

/** Without their details, which could be large. */
async function lastResults(lane: AgentLane, from: string, count: number, context: Context) {
  const results: Pick<ToolResultMessage, "content" | "isError">[] = [];
  for await (const entry of lane.session.walkBranch({ from, type: "message", limit: count }, context)) {
    if (entry.type === "message" && entry.message.role === "toolResult")
      results.push({ content: entry.message.content, isError: entry.message.isError });
  }
  return results.reverse();
}
