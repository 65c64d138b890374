// A worker of the cluster that quotas.mjs runs. Its system prompt is its name, so the provider knows who is asking.
import { appendFileSync } from "node:fs";
import { createCluster } from "@keelson/cluster";
import { defineTool } from "keelson";

const { url, logFile, name, concurrency, model, quotas } = JSON.parse(process.env.WORKER_SETTINGS);
const log = (record) => appendFileSync(logFile, `${JSON.stringify(record)}\n`);

const lookup = defineTool({
  name: "lookup",
  description: "Looks an order up",
  parameters: { type: "object" },
  replay: "safe",
  execute: () => "found",
});

await createCluster({
  url,
  concurrency,
  agent: (sessionId) => ({
    model,
    systemPrompt: name,
    tools: [lookup],
    quotas: quotas[sessionId.split("/")[0]],
  }),
  onError: (error) => log({ name: error.name, message: error.message }),
});
process.on("disconnect", () => process.exit());
process.send("ready");
