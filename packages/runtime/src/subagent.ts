import { hasEnded } from "@keelson/core";
import { checkOptions, messageText, unwrap, withoutAbortSignal } from "@keelson/session";
import type { Schema } from "./input/schema.ts";
import { type AgentProfile, defineTool, type Tool } from "./tool.ts";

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
  checkOptions(options, "subagent", ["name", "description", "systemPrompt", "model", "tools", "output"]);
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
      let outcome = unwrap(
        await lane.prompt({ prompt: task, operationId: call.invocationId, output, parent: call }, context),
      );
      while (outcome.kind === "action_required") outcome = unwrap(await lane.executeAction(context));

      if (!hasEnded(outcome)) {
        const { operation: _operation, runId: _runId, kind: _kind, ...suspension } = outcome;
        return call.suspend(suspension);
      }
      const details = { lane: lane.name };
      if (outcome.kind !== "completed") {
        return {
          content: `The subagent did not finish: ${outcome.error?.message ?? "it was aborted."}`,
          details,
          isError: true,
        };
      }
      const text = outcome.finalMessage ? messageText(outcome.finalMessage) : "";
      return { content: output ? JSON.stringify(outcome.output) : text, details };
    },
  });
}
