// A support desk with a week behind it, and one session in each state that the inspector shows.
import { createHost, defineTool, memoryRepo, messageText, subagent, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;
const TENANTS = ["acme", "globex", "initech"];

/** How far the clock is set back. Moving it stands in for time that passes. */
let behindMs = 7 * DAY;
const realNow = Date.now;
Date.now = () => realNow() - behindMs;
const pass = (ms) => {
  behindMs = Math.max(0, behindMs - ms);
};

const modelNamed = (id) => ({ ...scriptedModels([]).defaultModel, id, cost: { input: 3, output: 15 } });
const [large, small] = ["large", "small"].map(modelNamed);
const tool = (name, execute, options) =>
  defineTool({ name, description: name, parameters: { type: "object" }, execute, ...options });
const takes = (ms, result) => () => {
  pass(ms);
  return result;
};
let onMail;
const mailStarted = new Promise((resolve) => {
  onMail = resolve;
});

const listCharges = tool("list_charges", takes(630, [{ id: "ch_81f2" }, { id: "ch_81f9" }]));
const tools = [
  tool("get_order", takes(250, { order: "1042", total: 129, parcels: 1 })),
  tool("send_mail", () => new Promise(() => onMail())),
  tool("refund", takes(900, "Refunded."), { approval: true, approvalTimeoutMs: 2 * DAY }),
  tool("ask_customer", undefined, { external: true }),
  tool("bill", (_, call) => call.waitFor("paid/877", { timeoutMs: 14 * DAY }), { replay: "safe" }),
  tool("follow_up", (_, call) => call.sleep("follow up", 3 * DAY), { replay: "safe" }),
  subagent({ name: "billing", description: "Checks charges", systemPrompt: "Check.", tools: [listCharges] }),
];

const calls = (text, name, args) => ({ text, toolCalls: [{ name, args }] });
const fails = (status, message, more) => ({
  error: { status, message, ...more },
  usage: { input: 0, output: 0 },
});
const busy = fails(429, "Too many requests.", { retryable: true, retryAfter: { delayMs: 20 * MINUTE } });
/** The replies to each first message. */
const STORIES = {
  "Order 1042 was charged twice. Can you look into it and put it right?": [
    calls("I'll check the order and its charges.", "get_order", { order: "1042" }),
    calls("", "billing", { task: "Find every charge for order 1042" }),
    calls("", "send_mail", { to: "customer", subject: "We are looking into it" }),
    calls(
      "It was charged twice, three seconds apart. Only one parcel was shipped, so I'll refund the second charge.",
      "refund",
      { charge: "ch_81f9", amount: 129 },
    ),
  ],
  "Find every charge for order 1042": [
    calls("", "list_charges", { order: "1042" }),
    "There are two, ch_81f2 and ch_81f9, each for $129.00.",
  ],
  "The lamp arrived broken.": [
    calls("I'm sorry. I'll refund it.", "refund", { charge: "ch_77a0", amount: 48 }),
  ],
  "Change my delivery.": [calls("", "ask_customer", { question: "Which address should it go to?" })],
  "Bill order 877.": [calls("", "bill", { order: "877" })],
  "Check back in three days.": [calls("I will.", "follow_up", {})],
  "Sync the vendors.": [busy],
  "Export last year's orders.": [fails(403, "This key may not use the model.")],
  "Where is my order?": ["It left the warehouse this morning."],
};

let requests = 0;
const models = scriptedModels(({ messages, model }) => {
  pass(700 + (++requests % 5) * 200);
  const turn = messages.filter(({ role }) => role === "assistant").length;
  const reply = STORIES[messageText(messages[0])][turn];
  if (reply.error) return reply;
  if (model.id === large.id && requests % 4 === 0) return fails(503, "Overloaded.", { retryable: true });
  const input = 9000 + ((requests * 7919) % 23_000);
  const total = (input * (model.id === large.id ? 3 : 1)) / 1e6;
  const usage = { input, output: 180, cost: { input: total, total } };
  return { ...(typeof reply === "string" ? { text: reply } : reply), usage };
});

function agent(sessionId) {
  const quotas = [
    { key: "provider", per: "hour", requests: 120 },
    { key: `tenant/${sessionId.split("/")[0]}`, per: "month", costUsd: 5 },
  ];
  return { models, model: large, fallback: [small], tools, quotas };
}

/** Lives through the week, and gives the host as it then stands. */
export async function openShop() {
  const repo = await memoryRepo();
  const start = () => createHost({ repo, agent, onError() {} });
  let host = start();
  async function tell(sessionId, text, settled) {
    unwrap(await host.send(sessionId, text, { actor: sessionId.split("/")[0] }));
    await (settled ?? paused(host, sessionId));
  }

  for (let ticket = 900; behindMs > 90 * MINUTE; ticket++) {
    const text = ticket % 31 === 0 ? "Export last year's orders." : "Where is my order?";
    await tell(`${TENANTS[((ticket * ticket) % 7) % 3]}/ticket-${ticket}`, text);
    pass(Math.min((15 + ((ticket * 37) % 130)) * MINUTE, behindMs - 80 * MINUTE));
  }
  await tell("globex/ticket-1037", "Bill order 877.");
  await tell("initech/ticket-1038", "Check back in three days.");
  await tell("globex/ticket-1039", "The lamp arrived broken.");
  pass(40 * MINUTE);
  await tell("initech/ticket-1040", "Change my delivery.");
  pass(35 * MINUTE);

  await tell("acme/ticket-1042", Object.keys(STORIES)[0], mailStarted);
  await host.close({ timeoutMs: 0 });
  pass(12_000);
  host = start();
  await paused(host, "acme/ticket-1042");

  behindMs = 0;
  await tell("acme/vendor-sync", "Sync the vendors.");
  const weekly = { cron: "0 9 * * 1", timezone: "Europe/Berlin", message: "Write the weekly report." };
  unwrap(await host.schedule("acme/reports", "weekly", weekly));
  unwrap(
    await host.send("globex/ticket-1039", "Ask how the new lamp is.", { notBefore: Date.now() + 5 * DAY }),
  );
  return host;
}

/** Resolves once a session's run has ended or waits. */
async function paused(host, sessionId) {
  while (true) {
    const watch = await host.watch(sessionId);
    watch.unsubscribe();
    const { operation, lastResult } = watch.snapshot;
    if (operation ? operation.waits.length > 0 : lastResult) return;
    await new Promise(setImmediate);
  }
}
