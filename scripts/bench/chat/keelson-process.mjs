// A Keelson node in a process of its own, behind HTTP if the plan has a route. It answers each message of its parent
// with its counts.
import { counts, startNode } from "./keelson-node.mjs";

const job = JSON.parse(process.argv[2]);
const { host, close } = await startNode(job, { isWorker: true });
const server = job.plan.route && (await (await import("@keelson/server")).serve({ host }));
process.on("message", () => process.send(counts));
process.once("disconnect", async () => {
  await server?.close();
  await close();
  process.exit();
});
process.send(server ? { url: `${server.url}/api`, token: server.token } : {});
