// A support bot whose larger refunds wait for a person, with no process alive meanwhile.
// Run it with: npx tsx docs/examples/support-bot.ts support.db ask
//    and then: npx tsx docs/examples/support-bot.ts support.db approve
import { createHost, defineTool, messageText, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { z } from "zod";

const refund = defineTool({
  name: "refund",
  description: "Refund an order",
  parameters: z.object({ order: z.string(), cents: z.number() }),
  approval: ({ cents }) => cents > 2000,
  approvalTimeoutMs: 3 * 24 * 60 * 60 * 1000,
  execute: ({ order, cents }) => {
    console.log(`Refunded ${cents} cents for order ${order}.`);
    return "Refunded.";
  },
});

// Stands in for a provider. For a real one, give `model` in place of `models`.
const models = scriptedModels(({ messages }) =>
  messages.at(-1)?.role === "user"
    ? { toolCalls: [{ name: "refund", args: { order: "7", cents: 4500 } }] }
    : "Your refund is on its way.",
);

const [, , file = "support.db", step] = process.argv;
const repo = await sqliteRepo(file);
const host = createHost({
  repo,
  agent: () => ({ models, tools: [refund], systemPrompt: "You help the customers of a shop." }),
  onOpen: (harness) =>
    harness.events.on("approval_requested", ({ toolName, args }) =>
      console.log(`Waiting: ${toolName} ${JSON.stringify(args)}`),
    ),
  onResult: ({ finalMessage }, ticket) =>
    console.log(`To ${ticket}: ${finalMessage && messageText(finalMessage)}`),
});

// The id is the webhook's. Sent a second time, it finds the first message.
const receipt = unwrap(await host.send("ticket-42", "Order 7 arrived broken.", { id: "delivery-1" }));

if (step === "approve") {
  const watch = await host.watch("ticket-42");
  watch.unsubscribe();
  for (const { invocationId } of watch.snapshot.operation?.approvals ?? []) {
    unwrap(await host.approve("ticket-42", invocationId, { by: "support-desk" }));
  }
  await receipt.answer();
} else {
  // A server would stay up. This script waits only until the run ends or suspends.
  await host.use("ticket-42", (harness) => harness.resume());
}

await host.close();
await repo.close();
