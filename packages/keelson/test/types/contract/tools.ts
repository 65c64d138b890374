// Every tool is a `Tool`, whether or not it is external.
import { type AgentHarness, type AgentOptions, defineTool, type Tool, type ToolInvocation } from "keelson";
import { z } from "zod";
import { exactly } from "./assert.ts";

declare const harness: AgentHarness;
declare const options: AgentOptions;
declare const call: ToolInvocation;

const definition = { name: "ask", description: "", parameters: z.object({ question: z.string() }) };
const ask = defineTool({
  ...definition,
  external: "client",
  approval: ({ question }) => exactly<string>()(question) !== undefined,
});

const tools: Tool[] = [ask, ...(await harness.getTools()), ...(options.tools ?? [])];
await harness.setTools(
  tools.map((tool) => defineTool({ ...tool, execute: (args) => tool.execute(args, call) })),
);

// @ts-expect-error A tool that is not external needs an execute.
defineTool(definition);
