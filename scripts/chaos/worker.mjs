// One worker of the chaos run. Its model and its tools log all that they see and do.
import { setTimeout } from "node:timers/promises";
import { defineTool, messageText } from "keelson";
import { scriptedModels } from "keelson/testing";
import { joinFleet, log, settings } from "./join-fleet.mjs";
import { KINDS, kindOf } from "./kinds.mjs";
import { PRICED, tenantOf, USAGE } from "./tenants.mjs";

/** How long a tool that has its signal listens for a second copy. */
const ECHO_MS = 1000;

const kind = (message) => KINDS[kindOf(message)];
const tool = (name, more) => defineTool({ name, description: name, parameters: { type: "object" }, ...more });

const effect =
  (type) =>
  async ({ message }) => {
    log(type, { message });
    await setTimeout(Math.random() * 400);
    return "done";
  };

/** A tool that takes a step and then waits. Each of its entries logs each wait that it reaches, and how that ended. */
const waiter = (name, waits) =>
  tool(name, {
    replay: "safe",
    async execute({ message }, call) {
      await call.step("before", () => log("step", { message }));
      const logged = async (wait, ms, begin) => {
        log("wait", { message, wait, ms });
        const value = await begin();
        log("woke", { message, wait, value });
        return value;
      };
      await waits(kind(message).ms, {
        sleep: (wait, ms) => logged(wait, ms, () => call.sleep(wait, ms)),
        waitFor: (wait, ms) => logged(wait, ms, () => call.waitFor(message, { timeoutMs: ms })),
      });
      return "done";
    },
  });

const tools = [
  tool("charge", {
    replay: "never",
    approval: ({ message }) => kind(message).isGated === true,
    execute: effect("charge"),
  }),
  tool("lookup", { replay: "safe", execute: effect("lookup") }),
  waiter("nap", (ms, { sleep }) => sleep("sleep", ms)),
  // Its message gets one signal, so exactly one of these two waits must end with it.
  waiter("listen", async (ms, { waitFor }) =>
    waitFor("second", (await waitFor("first", ms)) ? ECHO_MS : undefined),
  ),
  tool("ask", { external: true }),
  tool("askBriefly", { external: true, timeoutMs: KINDS.expired.ms }),
];

async function* slowly(text) {
  for (const word of text.split(/(?<= )/)) yield await setTimeout(40, word);
}

/** A message gets one batch of tools, then a streamed answer that names it. */
function respond({ messages }) {
  const asked = messages.findLastIndex(({ role }) => role === "user");
  const message = messageText(messages[asked]);
  const results = messages.slice(asked).filter(({ role }) => role === "toolResult");
  const external = results.find(({ toolName }) => toolName.startsWith("ask"));
  log("request", {
    message,
    external: external && { isError: external.isError, text: messageText(external) },
  });
  if (results.length > 0) return { text: slowly(`answer to ${message}`) };
  const names = ["charge", "lookup", kind(message).tool].filter(Boolean);
  return { toolCalls: names.map((name) => ({ name, args: { message }, id: `${name}${asked}` })) };
}

/** The provider that has quotas, and keeps its own bill. */
async function bill({ messages }) {
  const message = messageText(messages[0]);
  log("billed", { message, tenant: tenantOf(message) });
  return { text: await setTimeout(50, "Done"), usage: { ...USAGE, cost: { total: 0.01 } } };
}

await joinFleet({
  agent(sessionId) {
    const quotas = settings.quotas[tenantOf(sessionId)];
    const retry = { maxAttempts: 20, baseDelayMs: 100 };
    if (!quotas)
      return {
        models: scriptedModels(respond, { check: false }),
        tools,
        followUpMode: "one-at-a-time",
        retry,
      };
    log("opened", { message: sessionId });
    return { models: scriptedModels(bill, { model: PRICED }), quotas, retry };
  },
  onResult: ({ runId }) => log("result", { runId }),
  onWait: ({ args, invocationId }) => log("told", { message: args.message, invocationId }),
});
