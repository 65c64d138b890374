// Proves that an agent refunds exactly once, wherever its process dies.
// Run it with: npx tsx docs/examples/crash-test.ts
import assert from "node:assert/strict";
import { defineTool, unwrap } from "keelson";
import { crashAtEveryCommit, scriptedModels } from "keelson/testing";
import { z } from "zod";

const { trials } = await crashAtEveryCommit(async ({ run }) => {
  // The payment service, which a crash does not reset. It takes each idempotency key once.
  const payments = new Map<string, string>();
  const refund = defineTool({
    name: "refund",
    description: "Refund an order",
    parameters: z.object({ order: z.string() }),
    replay: "safe",
    execute: ({ order }, call) => {
      payments.set(call.invocationId, order);
      return "Refunded.";
    },
  });
  // A script that reads the request holds across restarts.
  const models = scriptedModels(({ messages }) =>
    messages.at(-1)?.role === "user" ? { toolCalls: [{ name: "refund", args: { order: "7" } }] } : "Done.",
  );

  // After each crash, `run` opens the session again and repeats this call.
  const result = await run({ models, tools: [refund] }, (harness) =>
    harness.prompt({ prompt: "Refund order 7", operationId: "message-1" }),
  );
  assert.equal(unwrap(result).kind, "completed");
  assert.deepEqual([...payments.values()], ["7"]);
});
console.log(`One refund in each of ${trials} trials.`);
