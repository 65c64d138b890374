// An agent written for the AI SDK, which survives a kill and an outage. It needs Node 22.19 or later, and
// ANTHROPIC_API_KEY and OPENAI_API_KEY. Kill it whenever you like, and run it again.
// Run it with: npx tsx docs/examples/ai-sdk-agent.ts sessions
import { setTimeout as sleep } from "node:timers/promises";
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { aiSdkModels, aiSdkTools } from "@keelson/ai-sdk";
import { tool } from "ai";
import { AgentHarness, hasEnded, jsonlRepo, messageText, unwrap } from "keelson";
import { z } from "zod";

// As they would be given to streamText.
const tools = {
  findOrder: tool({
    description: "Look up an order",
    inputSchema: z.object({ order: z.string() }),
    execute: async ({ order }) => ({ order, cents: 1500, state: "lost in the post" }),
  }),
  refund: tool({
    description: "Refund an order",
    inputSchema: z.object({ order: z.string(), cents: z.number(), reason: z.string().default("goodwill") }),
    async execute({ order, cents, reason }, { abortSignal }) {
      console.log(`Refunding ${cents} cents for order ${order} (${reason}).`);
      await sleep(10_000, undefined, { signal: abortSignal }); // a slow bank
      return { refunded: cents };
    },
  }),
};

const models = aiSdkModels([
  { model: anthropic("claude-sonnet-4-6"), contextWindow: 200_000 },
  { model: openai("gpt-5.4"), contextWindow: 400_000 },
]);
const [claude, gpt] = models.list;

const repo = await jsonlRepo(process.argv[2] ?? "sessions");
const { harness } = await AgentHarness.create({
  session: await repo.open("ticket-42", { create: true }),
  models,
  model: claude,
  fallback: [gpt],
  thinkingLevel: "low",
  systemPrompt: "You help the customers of a shop.",
  // A lookup may run again after a crash. A refund never does: the model is told that its outcome is unknown.
  tools: aiSdkTools(tools, { findOrder: { replay: "safe" } }),
});
harness.events.on("message_update", ({ frame }) => {
  if (frame.type === "text_delta") process.stderr.write(frame.delta);
});

// With the same id, this starts the run, resumes it, or returns its stored result.
const outcome = unwrap(await harness.prompt({ prompt: "Order 7 never came.", operationId: "message-1" }));
await repo.close();
if (!hasEnded(outcome)) console.log("The run is waiting. Run this again later.");
else if (outcome.error) throw new Error(outcome.error.message);
else if (outcome.finalMessage)
  console.log(`${outcome.finalMessage.model}: ${messageText(outcome.finalMessage)}`);
