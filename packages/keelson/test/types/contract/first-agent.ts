import { getModel } from "@mariozechner/pi-ai";
import { AgentHarness, defineTool, sqliteRepo } from "keelson";

declare const payments: { refund(order: string, options: { idempotencyKey: string }): Promise<string> };

const refund = defineTool({
  name: "refund",
  description: "Refund an order",
  parameters: { type: "object", properties: { order: { type: "string" } }, required: ["order"] },
  replay: "safe", // the payment service deduplicates by key
  execute: (args, call) => payments.refund(args.order, { idempotencyKey: call.invocationId }),
});

const repo = await sqliteRepo("agent.db"); // or jsonlRepo(directory), memoryRepo()
const session = await repo.open("ticket-42", { create: true });
const { harness } = await AgentHarness.create({
  session,
  model: getModel("anthropic", "claude-sonnet-4-6"),
  tools: [refund],
});
// Safe to run any number of times: it starts this run, resumes it, or returns its stored result.
const result = await harness.prompt({ prompt: "Refund order 7", operationId: "message-1" });

export { result };
