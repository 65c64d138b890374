// The agent's tools. Paying and booking append to a file, so an effect that happened twice would show as two lines.
import { once } from "node:events";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { defineTool } from "keelson";
import { z } from "zod";

const fileName = z.string().regex(/^\w+\.\w+$/);

const readFile = defineTool({
  name: "read_file",
  description: "Read a file",
  parameters: z.object({ path: fileName }),
  replay: "safe",
  execute: ({ path }) => readFileSync(path, "utf8"),
});

const writeFile = defineTool({
  name: "write_file",
  description: "Write a file",
  parameters: z.object({ path: fileName, text: z.string() }),
  replay: "safe",
  execute({ path, text }) {
    writeFileSync(path, text);
    return `Wrote ${path}`;
  },
});

// A `safe` tool is run again after a crash, and `step` skips what it has finished. The one step that is in flight
// may repeat, so a real payment also carries `call.invocationId` in its idempotency key.
const payRefunds = defineTool({
  name: "pay_refunds",
  description: "Pay customers back",
  parameters: z.object({ refunds: z.array(z.object({ order: z.string(), dollars: z.number() })) }),
  replay: "safe",
  async execute({ refunds }, call) {
    for (const [index, { order, dollars }] of refunds.entries()) {
      await call.step(order, async () => {
        await waitFor("bank");
        appendFileSync("payments.log", `${order} $${dollars}\n`);
        call.update(`paid ${order}, ${index + 1} of ${refunds.length}`, { checkpoint: true });
      });
    }
    return `Paid ${refunds.length} refunds`;
  },
});

// By default a tool runs at most once. If a crash hides its outcome, the model is told so.
const bookPickup = defineTool({
  name: "book_pickup",
  description: "Send a courier for some orders",
  parameters: z.object({ orders: z.array(z.string()) }),
  async execute({ orders }, call) {
    appendFileSync("pickups.log", `${orders.join(" ")}\n`);
    call.update("sent, not yet confirmed", { checkpoint: true });
    await waitFor("courier");
    return "Booked";
  },
});

export const tools = [readFile, writeFile, payRefunds, bookPickup];

/** The parent process plays the slow services, so that it can kill this one at a chosen moment. */
async function waitFor(service) {
  process.send(service);
  while ((await once(process, "message"))[0] !== service);
}
