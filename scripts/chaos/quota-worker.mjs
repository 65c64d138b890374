// A worker of the cluster that quotas.mjs runs. Its system prompt is its name, so the provider knows who is asking.
import { defineTool } from "keelson";
import { joinFleet, settings } from "./join-fleet.mjs";
import { tenantOf } from "./tenants.mjs";

const lookup = defineTool({
  name: "lookup",
  description: "Looks an order up",
  parameters: { type: "object" },
  replay: "safe",
  execute: () => "found",
});

await joinFleet({
  agent: (sessionId) => ({
    model: settings.model,
    systemPrompt: settings.name,
    tools: [lookup],
    quotas: settings.quotas[tenantOf(sessionId)],
  }),
});
