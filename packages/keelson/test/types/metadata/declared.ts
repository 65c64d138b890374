// The fields that an application declares are checked where metadata is given, and known where it is read.
import { type AgentHarness, createHost, defineTool, type Repo } from "keelson";
import { exactly } from "../contract/assert.ts";

declare module "keelson" {
  interface MetadataFields {
    plan: "free" | "paid";
    seats?: number;
  }
}

declare const harness: AgentHarness;
declare const repo: Repo;
const isPlan = exactly<"free" | "paid" | undefined>();

const tool = defineTool({
  name: "plan",
  description: "",
  parameters: { type: "object" },
  approval: (_, call) => isPlan(call.metadata?.plan) !== undefined,
  // @ts-expect-error There is no such field.
  execute: (_, call) => call.metadata?.tenant,
});
harness.hooks.on("before_tool", ({ metadata }) => isPlan(metadata?.plan));
const host = createHost({
  repo,
  agent: () => ({
    tools: [tool],
    systemPrompt: ({ metadata }) => `${isPlan(metadata?.plan)}`,
    toolContext: ({ metadata }) => isPlan(metadata?.plan),
  }),
  onResult: ({ metadata }) => isPlan(metadata?.plan),
});

await harness.prompt({ prompt: "Hi", actor: "ann", metadata: { plan: "free", seats: 2 } });
await host.send("s", "Hi", { metadata: { plan: "paid" } });
// @ts-expect-error There is no such plan.
await harness.prompt({ prompt: "Hi", metadata: { plan: "gold" } });
// @ts-expect-error The plan is missing.
await harness.send("Hi", { metadata: {} });
// @ts-expect-error The plan is missing.
await harness.steer("Hi", { metadata: { seats: 2 } });
// @ts-expect-error There is no such field.
await host.send("s", "Hi", { metadata: { plan: "free", seat: 2 } });
// @ts-expect-error There is no such plan.
await host.schedule("s", "daily", { cron: "0 9 * * *", message: "Hi", metadata: { plan: "gold" } });
