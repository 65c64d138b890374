import type { Host } from "keelson";
import type { ToolList } from "keelson/hosting";
import { join } from "./join.ts";
import { type ClusterOptions, resolveSettings } from "./options.ts";
import { connect } from "./postgres/connect.ts";

/**
 * Joins the nodes that share a PostgreSQL store. With an `agent` it is a worker too, and starts on pending work.
 * It keeps the process alive until `close`, which also closes its `repo`.
 */
export async function createCluster<
  ToolContext = unknown,
  Tools extends ToolList<ToolContext> = ToolList<ToolContext>,
>(options: ClusterOptions<ToolContext, Tools>): Promise<Host> {
  const settings = resolveSettings(options);
  const { url, schema, create, durability, poolSize, leaseMs } = options;
  return join(
    await connect(url, { schema, create, durability, poolSize, leaseMs }, settings.report),
    settings,
  );
}
