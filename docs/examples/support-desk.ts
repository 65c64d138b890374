// Runs the support bot, with a new process for each thing that happens to a ticket. The IDs are those that it prints.
//   npx tsx docs/examples/support-desk.ts support.db order
//                                         support.db pay
//                                         support.db answer ID "The lid is cracked."
//                                         support.db approve ID 1500
//                                         support.db wait 3
import { createHost, sqliteRepo, systemClock, unwrap } from "keelson";
import { DAY, supportBot } from "./support-bot.ts";

const [, , file = "support.db", event, subject = "", value] = process.argv;
const ticket = "ticket-42";

const bot = supportBot({
  invoice: (_key, order) => console.log(`Invoiced order ${order}.`),
  refund: (_key, order, cents) => console.log(`Refunded ${cents} cents for order ${order}.`),
  tell: (key, person, text) => console.log(`To the ${person}: ${text} (${key})`),
});
// To spare you the wait, `wait` pretends that so many days have passed.
const clock = { ...systemClock, now: () => Date.now() + (event === "wait" ? Number(subject) * DAY : 0) };
const repo = await sqliteRepo(file);
const host = createHost({ ...bot, repo, clock });

// The ids are those of the deliveries, so a message or a webhook that comes twice counts once.
if (event === "order") unwrap(await host.send(ticket, "Please send order 7.", { id: "mail-1" }));
if (event === "pay") unwrap(await host.signal(ticket, "paid/7", { cents: 4500 }, { id: "webhook-1" }));
if (event === "answer") unwrap(await host.resolve(ticket, subject, value, { by: "customer" }));
if (event === "approve")
  unwrap(await host.approve(ticket, subject, { by: "manager", args: { order: "7", cents: Number(value) } }));

// A server would stay up. This program waits only until the run ends or has to wait.
await host.use(ticket, (harness) => harness.resume());
await host.close();
await repo.close();
