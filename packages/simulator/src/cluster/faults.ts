// The faults that strike no one statement or notification. Those are in connection.ts and lines.ts.
import type { Jobs } from "@keelson/cluster/internal";
import { perform } from "../hosted/actions.ts";
import { actOn } from "../hosted/client.ts";
import type { Cluster } from "./cluster.ts";
import type { Connection } from "./connection.ts";

/** One step of the storm. Gives the time until the next, if there is a moment worth acting in. */
export function disturb(cluster: Cluster, connections: readonly Connection[]) {
  const { world, site } = cluster;
  const [watching, watched] = [site.someNode(), world.pick(site.stored)];
  if (watching && watched && world.chance(0.15 * world.intensity("many watchers")))
    perform("watch", actOn(site, watching, watched.id));

  const holding = connections.filter(({ node }) => node.openings.size > 0);
  const struck = world.pick(holding.length > 0 && world.chance(0.8) ? holding : connections);
  if (!struck || !cluster.isStormy) return undefined;
  if (world.fault("node pauses", 0.1)) cluster.pause(struck.node);
  else if (world.fault("node is cut off", 0.05)) struck.cutOff();
  else if (world.fault("database restarts", 0.015)) cluster.restartDatabase();
  else if (world.fault("database crashes", 0.03)) cluster.crashDatabase();

  // A node that has just come back does not know yet what it has lost, and one that is about to may just have lost it.
  const backAt = world.pick(
    connections
      .map(({ node, cutUntil }) => Math.max(node.pausedUntil, cutUntil))
      .filter((at) => at > world.now),
  );
  if (backAt === undefined || world.chance(0.4)) return undefined;
  return Math.max(0, backAt - world.now - world.pick([0, 0, 0, 20, 300]));
}

/** A queue whose wakes are lost, late and doubled, which the manual allows and pg-boss seldom does. */
export function unreliable(cluster: Cluster, jobs: Jobs): Jobs {
  const { world } = cluster;
  const risk = cluster.isStormy ? 0.1 : 0;
  const arrives = ({ wake }: Parameters<Jobs["addLater"]>[0], delayMs: number) => {
    const isLate = world.fault("wake is late", risk);
    if (isLate || world.fault("wake is doubled", risk))
      jobs
        .addLater({ key: `copy ${world.serial()}`, wake }, delayMs + world.pick([0, 100, 3000, 9000]))
        .catch(() => {});
    const isLost = isLate || world.fault("wake is lost", risk);
    if (isLost) cluster.noteLoss();
    return !isLost;
  };
  return {
    ...jobs,
    add: (added) => jobs.add(added.filter((job) => arrives(job, 0))),
    addLater: async (job, delayMs) => (arrives(job, delayMs) ? jobs.addLater(job, delayMs) : undefined),
  };
}
