import { type Backend, join, resolveSettings } from "@keelson/cluster/internal";
import type { Application, Deployment } from "../hosted/deployment.ts";
import type { Node } from "../hosted/node.ts";
import { playHosted } from "../hosted/play.ts";
import type { Site } from "../hosted/site.ts";
import type { World } from "../world/world.ts";
import { CallChecks } from "./call-checks.ts";
import { ClusterChecks, REVIEW_EVERY_MS } from "./checks.ts";
import { Cluster } from "./cluster.ts";
import { Connection } from "./connection.ts";
import { jobsOn } from "./database/jobs.ts";
import { mailboxOn } from "./database/mailbox.ts";
import { sessionsOn } from "./database/sessions.ts";
import { disturb, unreliable } from "./faults.ts";
import { hintLineOn, relayLineOn } from "./lines.ts";
import { HINTS } from "./server.ts";
import { storeOn } from "./store.ts";

/** The sweep finds what has been due for five seconds, and runs once a second. A worker's fetch then takes it. */
const SWEPT_WITHIN_MS = 6500;
/** How often a node looks at a session in which it awaits a result. */
const RESULT_POLL_MS = 2000;

/** Plays many sessions on several nodes of a cluster, over a simulated PostgreSQL. */
export const playCluster = (world: World) => playHosted(world, deployCluster);

function deployCluster(site: Site): Deployment {
  const { world } = site;
  const cluster = new Cluster(site);
  const checks = new ClusterChecks(cluster);
  const calls = new CallChecks(cluster);
  const [workers, callers] = [world.pick([1, 2, 2, 2, 3]), world.pick([0, 0, 1])];
  const idleMs = world.pick([0, 50, 500, 2000]);
  const connections = new Set<Connection>();
  let caller: Node | undefined;

  const review = () => {
    checks.review(connections);
    world.after(REVIEW_EVERY_MS, review);
  };
  review();

  async function start(node: Node, { clock, agent, onError, ...handlers }: Application) {
    const connection = new Connection(cluster, node);
    connections.add(connection);
    node.onDeath(() => {
      connections.delete(connection);
      cluster.trouble();
    });
    // The one that only calls is replaced by another such.
    if (callers > 0 && !(caller && site.nodes.has(caller))) caller = node;
    const working =
      node === caller ? {} : { ...handlers, idleMs, agent: checks.watchAgent(connection, agent) };
    const posted = new Set<number>();
    const settings = { ...resolveSettings({ url: "", onError, ...working }), clock };
    const backend = backendOn(cluster, connection, checks);
    const mailbox = calls.watchMailbox(backend.mailbox, posted);
    return calls.watchHost(await join({ ...backend, mailbox }, settings), posted);
  }

  return {
    size: workers + callers,
    idleMs,
    pollMs: RESULT_POLL_MS,
    get lateMs() {
      return cluster.troubledUntil === undefined && !site.hasLostWork ? 0 : SWEPT_WITHIN_MS;
    },
    hasPowerLoss: false,
    hasLongWaits: false,
    ordersDelete: false,
    start,
    disturb: () => disturb(cluster, [...connections]),
    explains: ({ name }) => (name === "OwnershipLost" && site.hasLostWork) || name === "ReplyLost",
    debts: () => checks.debts(),
  };
}

function backendOn(cluster: Cluster, connection: Connection, checks: ClusterChecks): Backend {
  const { server } = cluster;
  const { ask } = connection;
  const store = storeOn(cluster, connection);
  const sessions = sessionsOn(server.tables, ask, () => store.owner.id);
  const mailbox = mailboxOn(server.tables, ask, (payload) => server.notify({ channel: HINTS, payload }));
  return {
    store,
    mailbox,
    sessions: {
      ...sessions,
      async findUnattended(...args) {
        const found = await sessions.findUnattended(...args);
        checks.checkSwept(found);
        return found;
      },
    },
    jobs: unreliable(cluster, jobsOn(server.tables, ask)),
    hintLine: hintLineOn(cluster, connection),
    relayLine: relayLineOn(cluster, connection),
  };
}
