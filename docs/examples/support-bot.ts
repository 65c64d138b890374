// A support bot that mostly waits: for a payment, for its customer, for a manager and for the calendar. No process need
// be alive meanwhile. support-desk.ts is a program that runs it.
import { defineTool, type HostOptions, messageText } from "keelson";
import { scriptedModels } from "keelson/testing";
import { z } from "zod";

export const DAY = 24 * 60 * 60 * 1000;

/** The outside world. A crash can repeat a call, so the shop acts once for each key. */
export interface Shop {
  invoice(key: string, order: string): unknown;
  refund(key: string, order: string, cents: number): unknown;
  tell(key: string, person: "customer" | "manager", text: string): unknown;
}

/** The options of a host or a cluster, on which each ticket is a session. */
export function supportBot(shop: Shop, followUpMs = 3 * DAY) {
  const bill = defineTool({
    name: "bill",
    description: "Bill an order, and wait for the payment",
    parameters: z.object({ order: z.string() }),
    replay: "safe",
    async execute({ order }, call) {
      await call.step("invoice", () => shop.invoice(call.invocationId, order));
      const schema = z.object({ cents: z.number() });
      const paid = await call.waitFor(`paid/${order}`, { schema, timeoutMs: 14 * DAY });
      return paid ? `Paid ${paid.cents} cents.` : "Not paid.";
    },
  });
  const ask = defineTool({
    name: "ask",
    description: "Ask the customer a question",
    parameters: z.object({ question: z.string() }),
    external: "client",
  });
  const refund = defineTool({
    name: "refund",
    description: "Refund an order",
    parameters: z.object({ order: z.string(), cents: z.number().int().positive() }),
    approval: ({ cents }) => cents > 2000,
    replay: "safe",
    async execute({ order, cents }, call) {
      await shop.refund(call.invocationId, order, cents);
      return `Refunded ${cents} cents.`;
    },
  });
  const pause = defineTool({
    name: "pause",
    description: "Wait until it is time to follow up, or the customer writes",
    parameters: z.object({}),
    replay: "safe",
    interruptible: true,
    execute: (_args, call) => call.sleep("follow up", followUpMs),
  });

  return {
    agent: () => ({
      models,
      tools: [bill, ask, refund, pause],
      systemPrompt: "You help a shop's customers.",
    }),
    onWait: ({ kind, invocationId, args }) =>
      kind === "external"
        ? shop.tell(invocationId, "customer", String(args.question))
        : shop.tell(invocationId, "manager", `Refund ${args.cents} cents for order ${args.order}?`),
    onResult: ({ runId, finalMessage }) =>
      finalMessage && shop.tell(runId, "customer", messageText(finalMessage)),
  } satisfies Partial<HostOptions>;
}

// Stands in for a provider, and takes one ticket through its steps. For a real one, give `model` in place of `models`.
const models = scriptedModels(({ messages }) => {
  const results = messages.filter(({ role }) => role === "toolResult").map(messageText);
  const next = [
    { name: "bill", args: { order: "7" } },
    { name: "ask", args: { question: "Did order 7 arrive whole?" } },
    { name: "refund", args: { order: "7", cents: 4500 } },
    { name: "pause" },
  ][results.length];
  return next
    ? { toolCalls: [next] }
    : `${results[2]?.match(/Refunded.*/)?.[0] ?? "No refund."} Is all well now?`;
});
