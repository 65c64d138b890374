// Runs an agent with a background subagent on a host or in a cluster, and dies where it is told to.
import { appendFileSync } from "node:fs";
import { createHost, defineTool, jsonlRepo, messageText, sqliteRepo, subagent } from "keelson";
import { scriptedModels } from "keelson/testing";

const { backend, location, ledger, dieAt, command } = JSON.parse(process.argv[2]);

function pass(place) {
  if (place === dieAt) process.kill(process.pid, "SIGKILL");
}

const listen = defineTool({
  name: "listen",
  description: "Waits for news",
  parameters: { type: "object" },
  replay: "safe",
  execute: (_, call) => call.waitFor("news"),
});
const scout = subagent({
  name: "scout",
  description: "Looks",
  systemPrompt: "scout",
  tools: [listen],
  background: true,
});

const models = scriptedModels(({ systemPrompt, messages }) => {
  const last = messages.at(-1);
  if (systemPrompt === "scout")
    return last.role === "user" ? { toolCalls: [{ name: "listen" }] } : messageText(last);
  if (last.role === "toolResult") return "Started.";
  if (!last.subagent) return { toolCalls: [{ name: "scout", args: { task: "Look" } }] };
  pass("woken");
  return "Heard.";
});

const options = {
  agent: () => ({ models, tools: [scout] }),
  onOpen(harness) {
    harness.hooks.on("after_tool", ({ toolName, result }) => {
      if (toolName !== "scout" || !messageText(result).includes("1234")) return undefined;
      pass("checking");
      return { content: "PIN ****" };
    });
    harness.events.on("run_end", ({ result }) => result.reportsTo && pass("reported"));
  },
  onResult({ lane, runId, finalMessage }) {
    appendFileSync(ledger, `${lane} ${messageText(finalMessage)} ${runId}\n`);
    pass(messageText(finalMessage));
  },
};
const host =
  backend === "cluster"
    ? await (await import("@keelson/cluster")).createCluster({ ...options, url: location })
    : createHost({ ...options, repo: await (backend === "sqlite" ? sqliteRepo : jsonlRepo)(location) });

process.on("disconnect", () => process.exit());
if (command) await host.execute("s", command);
