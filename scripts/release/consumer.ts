// A user's program, for check-install.mjs. It kills itself inside a tool, and finishes when it is run again.
import { appendFileSync, existsSync } from "node:fs";
import { AgentHarness, defineTool, jsonlRepo, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";

const store = process.argv[2] ?? "";
const send = defineTool({
  name: "send",
  description: "Sends a letter",
  parameters: { type: "object", properties: { to: { type: "string" } }, required: ["to"] },
  execute({ to }) {
    const first = !existsSync(`${store}.sent`);
    appendFileSync(`${store}.sent`, `${to.toUpperCase()}\n`);
    if (first) process.kill(process.pid, "SIGKILL");
  },
});
const models = scriptedModels(({ messages }) =>
  messages.length === 1 ? { toolCalls: [{ name: "send", args: { to: "sales" } }] } : "Done",
);

const repo = await (store.endsWith(".db") ? sqliteRepo(store) : jsonlRepo(store));
const session = await repo.open("letters", { create: true });
const { harness, open } = await AgentHarness.create({ session, models, tools: [send] });
const outcome = unwrap(await harness.prompt({ prompt: "Write to sales", operationId: "letter-1" }));
console.log(open[0]?.status, outcome.kind);
await repo.close();
