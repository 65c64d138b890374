// The host, or a worker of the cluster, that outage.mjs runs.
import { createCluster } from "@keelson/cluster";
import { createHost, sqliteRepo, unwrap } from "keelson";

const { model, url, file } = JSON.parse(process.argv[2]);
const options = {
  agent: () => ({ model }),
  onResult: ({ kind }, sessionId) => new Promise((sent) => process.send({ sessionId, kind }, sent)),
  onError: (error) => process.send({ error: error.name }),
};
const host = url
  ? await createCluster({ url, ...options })
  : createHost({ repo: await sqliteRepo(file), ...options });

process.on("message", async (sessions) => {
  await Promise.all(sessions.map(async (id) => unwrap(await host.send(id, "Hello", { id: "hello" }))));
  process.send({ sent: true });
});
process.on("disconnect", () => process.exit());
process.send({});
