// Runs the support bot on a host or in a cluster, takes commands from its parent, and dies where it is told to.
import { appendFileSync } from "node:fs";
import { createHost, jsonlRepo, sqliteRepo } from "keelson";

const { botUrl, backend, location, ledger, dieAt, followUpMs } = JSON.parse(process.argv[2]);
const { supportBot } = await import(botUrl);

function pass(place) {
  if (dieAt && place.match(dieAt)) process.kill(process.pid, "SIGKILL");
}

const effect =
  (method) =>
  (key, ...args) => {
    const text = [method, ...args].join(" ");
    pass(`before ${text}`);
    appendFileSync(ledger, `${JSON.stringify([key, text])}\n`);
    pass(`after ${text}`);
  };

const options = {
  ...supportBot({ invoice: effect("invoice"), refund: effect("refund"), tell: effect("tell") }, followUpMs),
  onOpen(harness) {
    harness.events.on("run_suspend", ({ waits }) => pass(`waiting for ${waits?.[0].kind}`));
  },
};
const host =
  backend === "cluster"
    ? await (await import("@keelson/cluster")).createCluster({ ...options, url: location })
    : createHost({ ...options, repo: await (backend === "sqlite" ? sqliteRepo : jsonlRepo)(location) });

process.on("disconnect", () => process.exit());
process.on("message", async (command) => {
  const { ok, error } = await host.execute("ticket", command);
  if (!ok) throw error;
  pass(`stored ${command.kind}`);
});
process.send("ready");
