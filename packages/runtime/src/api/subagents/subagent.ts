import { checkFlags, checkOptions, InvalidInput, unwrap, withoutAbortSignal } from "@keelson/session";
import type { NeededBy, ToolList } from "../../config/tool-context.ts";
import type { Infer, Schema } from "../../input/schema.ts";
import type { AgentProfile, Tool, ToolInvocation, ToolResult } from "../../tool.ts";
import { checkTimeout, type PromptRequest } from "../request.ts";
import { startInBackground } from "./background.ts";
import { backgroundTools } from "./background-tools.ts";
import { childLaneName, followChild, readReport } from "./child.ts";

/** What makes a subagent. */
export interface SubagentOptions extends AgentProfile {
  readonly name: string;
  /** Tells the parent's model when to use it. */
  readonly description: string;
  /** What the parent's model passes, in place of a `task`. The subagent is prompted with it as JSON. */
  readonly parameters?: Schema;
  /** It fails if it has not finished after this long. Waits and restarts count. */
  readonly timeoutMs?: number;
  /** The call answers at once, and the subagent's report comes later as a message that wakes the parent. */
  readonly background?: boolean;
  /** With `background`: how many of it one lane may have at work. Defaults to 8. */
  readonly maxConcurrent?: number;
}

const TASK = {
  type: "object",
  properties: { task: { type: "string", description: "The whole task. The agent sees nothing else." } },
  required: ["task"],
};
const DEFAULT_CONCURRENT = 8;
/** Each is listed in its parent's state, and in every summary of its history. */
const MAX_CONCURRENT = 100;

/** A tool that hands a task to another agent, on a lane of its own in the same session. It needs the context that its tools do. */
export function subagent<const S extends Schema, Tools extends ToolList = ToolList>(
  options: SubagentOptions & { readonly parameters: S; readonly tools?: Tools },
): Tool<Infer<S>, NeededBy<Tools>>;
export function subagent<Tools extends ToolList = ToolList>(
  options: SubagentOptions & { readonly tools?: Tools },
): Tool<{ task: string }, NeededBy<Tools>>;
export function subagent(options: SubagentOptions): Tool {
  const { name, description, parameters, timeoutMs, background, maxConcurrent, ...profile } =
    checkSubagent(options);
  return {
    name,
    description,
    parameters: parameters ?? TASK,
    profile,
    companions: background ? backgroundTools : undefined,
    // The lane and the run are named after the invocation, so a replay finds the same child and goes on with it.
    replay: "safe",
    async execute(args, call) {
      // A schema's default may differ at each replay, and the child would take that for another request.
      const prompt = parameters
        ? JSON.stringify(await call.step("task", () => args))
        : (args as { task: string }).task;
      const request = { prompt, operationId: call.invocationId, output: profile.output, timeoutMs };
      return background
        ? startInBackground(call, name, request, maxConcurrent ?? DEFAULT_CONCURRENT)
        : runToItsEnd(call, name, request);
    },
  };
}

async function runToItsEnd(call: ToolInvocation, name: string, request: PromptRequest): Promise<ToolResult> {
  // An abort reaches the child through `parent`, durably. This call stays to hear how it ended.
  const context = withoutAbortSignal(call.context);
  const lane = await call.harness.lane(childLaneName(name, call), { profile: name }, context);
  const stop = () => void lane.requestAbort(call.invocationId, context).catch(() => {});
  call.signal.addEventListener("abort", stop);
  const outcome = unwrap(await lane.prompt({ ...request, parent: call }, context));
  return readReport(lane.session, await followChild(lane, outcome, context), context);
}

function checkSubagent(options: SubagentOptions): SubagentOptions {
  checkOptions(options, "subagent", [
    "name",
    "description",
    "parameters",
    "systemPrompt",
    "model",
    "fallback",
    "thinkingLevel",
    "tools",
    "output",
    "limits",
    "timeoutMs",
    "background",
    "maxConcurrent",
  ]);
  const { name, tools, background, maxConcurrent } = checkFlags(options, "background");
  // Otherwise only the parent's model would hear of it, at its first call.
  checkTimeout(options.timeoutMs);
  if (maxConcurrent !== undefined && !background)
    throw new InvalidInput(
      `Subagent ${name} has maxConcurrent, which needs background: true. In the foreground, use limits.maxParallelTools on its parent.`,
    );
  if (
    maxConcurrent !== undefined &&
    !(Number.isInteger(maxConcurrent) && maxConcurrent >= 1 && maxConcurrent <= MAX_CONCURRENT)
  )
    throw new InvalidInput(
      `maxConcurrent is ${String(maxConcurrent)}. Pass a whole number from 1 to ${MAX_CONCURRENT}.`,
    );
  const nested = Array.isArray(tools) && tools.find((tool) => tool?.companions === backgroundTools);
  if (nested)
    throw new InvalidInput(
      `Subagent ${name} has the background subagent ${nested.name}, whose report could come after ${name} has ended. Give ${nested.name} to the main agent, or take its background option away.`,
    );
  return options;
}
