// A worker in a process of its own, whose model counts for ever. It ends with its parent.
import { setTimeout } from "node:timers/promises";
import { createCluster } from "@keelson/cluster";
import { scriptedModels } from "keelson/testing";

async function* count() {
  for (let number = 0; ; number++) yield await setTimeout(5, `${number} `);
}

await createCluster({
  url: process.argv[2],
  agent: () => ({ models: scriptedModels(() => ({ text: count() })) }),
});
process.on("disconnect", () => process.exit());
process.send("ready");
