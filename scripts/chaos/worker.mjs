// One worker of the chaos run or the measurement. What it does to the outside goes to a file that outlives it.
import { appendFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { createCluster } from "@keelson/cluster";
import { defineTool, messageText } from "keelson";
import { scriptedModels } from "keelson/testing";

const { url, logFile, concurrency } = JSON.parse(process.env.WORKER_SETTINGS);
const log = (record) => appendFileSync(logFile, `${JSON.stringify(record)}\n`);

const tool = (name, more) =>
  defineTool({
    name,
    description: name,
    parameters: { type: "object" },
    async execute({ message }, { invocationId }) {
      log({ type: name, message, invocationId });
      await setTimeout(Math.random() * 400);
      return "done";
    },
    ...more,
  });
const tools = [
  tool("charge", { replay: "never", approval: ({ message }) => message.endsWith("ask") }),
  tool("lookup", { replay: "safe" }),
];

async function* slowly(text) {
  for (const word of text.split(/(?<= )/)) yield await setTimeout(40, word);
}

/** A message gets one batch of tools, then a streamed answer that names it. */
function respond({ messages }) {
  const asked = messages.findLastIndex(({ role }) => role === "user");
  const message = messageText(messages[asked]);
  const turn = (messages.length - asked + 1) / 2;
  if (turn > 1) return { text: slowly(`answer to ${message}`) };
  return {
    toolCalls: ["charge", "lookup"].map((name) => ({ name, args: { message }, id: `${name}${asked}` })),
  };
}

const cluster = await createCluster({
  url,
  concurrency,
  agent: () => ({
    models: scriptedModels(respond, { check: false }),
    tools,
    followUpMode: "one-at-a-time",
    retry: { maxAttempts: 20, baseDelayMs: 100 },
  }),
  onResult: ({ runId, kind }, sessionId) => log({ type: "result", sessionId, runId, kind }),
  onError: (error) => log({ type: "error", name: error.name, message: error.message }),
});
process.on("disconnect", () => process.exit());
process.once("SIGTERM", () => cluster.close().then(() => process.exit()));
process.send("ready");
