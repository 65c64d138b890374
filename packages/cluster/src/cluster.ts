import { postgresStore } from "@keelson/storage-postgres";
import { type Host, Repo, systemClock } from "keelson";
import { hostOver, type ToolList } from "keelson/hosting";
import { Caller } from "./caller.ts";
import { ClusterFollower } from "./follow.ts";
import { Mailbox } from "./mailbox.ts";
import type { Node } from "./node.ts";
import { type ClusterOptions, resolveSettings } from "./options.ts";
import { Results } from "./results.ts";
import { Signals } from "./signals.ts";
import { Wakes } from "./wakes.ts";
import { Worker } from "./worker.ts";

/**
 * Joins the nodes that share a PostgreSQL store. With an `agent` it is a worker too, and starts on pending work.
 * It keeps the process alive until `close`, which also closes its `repo`.
 */
export async function createCluster<
  ToolContext = unknown,
  Tools extends ToolList<ToolContext> = ToolList<ToolContext>,
>(options: ClusterOptions<ToolContext, Tools>): Promise<Host> {
  const node = await connect(options);
  const { settings, repo, follower } = node;
  const worker = settings.agent && new Worker(node, settings.agent);
  const caller = new Caller(node, worker);
  const results = new Results(node, worker);
  return hostOver({
    repo,
    clock: systemClock,
    apply: (id, command, context) => caller.call(id, command, context),
    awaitResult: (id, read, context) => results.await(id, read, context),
    watch: (id, lane, tail) =>
      caller.closed ? Promise.reject(caller.closed) : follower.watch(id, lane, tail),
    async close(timeoutMs) {
      const [reason] = await Promise.all([caller.stopTaking(), worker?.close(timeoutMs)]);
      await Promise.all([caller.close(), follower.close(reason), node.wakes.stop(), node.signals.close()]);
      await repo.close();
    },
  });
}

async function connect(options: ClusterOptions): Promise<Node> {
  const settings = resolveSettings(options);
  const { url, schema, create, durability, poolSize, leaseMs } = options;
  const store = await postgresStore(url, { schema, create, durability, poolSize, leaseMs });
  const repo = new Repo(store);
  const signals = new Signals(store.database, settings.report);
  const wakes = new Wakes(store, signals, settings);
  try {
    await repo.migrate();
    await wakes.start();
  } catch (error) {
    await Promise.allSettled([wakes.stop(), signals.close(), repo.close()]);
    throw error;
  }
  const follower = new ClusterFollower(repo, store, settings);
  if (settings.agent) await follower.listen();
  return {
    settings,
    store,
    repo,
    signals,
    wakes,
    follower,
    mailbox: new Mailbox(store.database),
    calls: new Map(),
  };
}
