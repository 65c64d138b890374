// The worker's side of fleet.mjs.
import { appendFileSync } from "node:fs";
import { createCluster } from "@keelson/cluster";

export const settings = JSON.parse(process.env.WORKER_SETTINGS);

/** Notes what this worker does to the outside, in a file that outlives it. */
export const log = (type, fields) =>
  appendFileSync(
    settings.logFile,
    `${JSON.stringify({ type, at: Date.now(), worker: settings.name, ...fields })}\n`,
  );

export async function joinFleet(options) {
  await createCluster({
    url: settings.url,
    concurrency: settings.concurrency,
    onError: ({ name, message }) => log("error", { name, text: message }),
    ...options,
  });
  process.on("disconnect", () => process.exit());
  process.send("ready");
}
