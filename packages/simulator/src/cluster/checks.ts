// What docs/deployment.md promises of leases, wakes and idle nodes. The checks that all hosts share are in ../hosted.
import type { Unattended } from "@keelson/cluster/internal";
import type { Application } from "../hosted/deployment.ts";
import type { Debt } from "../hosted/node.ts";
import type { Cluster } from "./cluster.ts";
import type { Connection } from "./connection.ts";

export const REVIEW_EVERY_MS = 1000;
/** The longest that a turn of the event loop takes. */
const TURN_MS = 20;
/** An idle worker sends about five statements a second, and some more for each stray wake. */
const IDLE_STATEMENTS = 15;
/** Whoever watches a session or waits for it polls five times a second, and each watched lane asks for its holder. */
const WAITING_STATEMENTS = 30;

/** Watches one run's nodes from outside. */
export class ClusterChecks {
  readonly #cluster: Cluster;
  /** How many statements each node had sent at the last review. */
  readonly #sent = new Map<Connection, number>();
  /** How many it had sent in the second before that. Wakes that come again together may fill one second, but not two. */
  readonly #counts = new Map<Connection, number>();
  #writes = 0;
  #quietReviews = 0;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** A tool starts only while its node's lease lasts, unless the node froze after its sync. */
  watchAgent({ node }: Connection, agent: Application["agent"]): Application["agent"] {
    const { world, holders, renewedAt, leaseMs, isStormy } = this.#cluster;
    return async (id) => {
      const holder = [...holders].findLast(({ opening }) => opening.node === node && opening.life.id === id);
      const options = await agent(id);
      const checkStart = (name: string) => {
        if (!holder || node.dead) return;
        const { syncedAt, claim } = holder;
        const leaseEndsAt = (renewedAt.get(claim.ownerId) ?? 0) + leaseMs;
        const frozeSince = syncedAt !== undefined && node.pausedUntil > syncedAt;
        const holds = syncedAt !== undefined && (world.now <= leaseEndsAt + TURN_MS || frozeSince);
        world.check("a tool starts only under a lease", holds, `${name} of ${id} on ${node.name}`);
      };
      const tools = options.tools?.map((tool) => {
        const { execute, name } = tool;
        if (!execute || tool.external || name.endsWith("child")) return tool;
        const checked: typeof execute = (...args) => {
          checkStart(name);
          if (isStormy && !node.dead && world.fault("node pauses in a tool", 0.08)) this.#cluster.pause(node);
          return execute(...args);
        };
        return { ...tool, execute: checked };
      });
      return { ...options, tools };
    };
  }

  /** The sweep makes up for faults. Without any, each session that has been due for a while has a wake. */
  checkSwept(found: readonly Unattended[]) {
    const { world, site, server, troubledUntil } = this.#cluster;
    if (troubledUntil !== undefined || site.hasLostWork) return;
    const unwoken = found.find(
      ({ session, called }) =>
        !called && server.tables.jobs.where(({ wake }) => wake.session === session).length === 0,
    );
    world.check("no wake is lost without a fault", !unwoken, unwoken?.session);
  }

  /** Is called once a second. */
  review(connections: Iterable<Connection>) {
    this.#checkOusted();
    const { world, site, server, leaseMs, troubledUntil = 0 } = this.#cluster;
    const hasCommands = server.tables.commands.where(({ reply }) => reply === undefined).length > 0;
    const isQuiet = world.calm && world.now > troubledUntil && site.writes === this.#writes && !hasCommands;
    this.#quietReviews = isQuiet ? this.#quietReviews + 1 : 0;
    this.#writes = site.writes;
    for (const connection of connections) {
      const { node, sent } = connection;
      const count = sent - (this.#sent.get(connection) ?? 0);
      this.#sent.set(connection, sent);
      const countBefore = this.#counts.get(connection) ?? 0;
      this.#counts.set(connection, count);
      if (this.#quietReviews < 3 || node.stopping) continue;
      const waiters = node.calls.size + [...site.watchers].filter((watcher) => watcher.node === node).length;
      const most =
        IDLE_STATEMENTS +
        (10 * REVIEW_EVERY_MS) / leaseMs +
        WAITING_STATEMENTS * (waiters + node.openings.size);
      world.check(
        "a node with nothing to do sends few statements",
        Math.min(count, countBefore) <= most,
        `${node.name} sent ${count} in a second`,
      );
    }
  }

  /** Each stored command is owed its reply, whether or not its caller still waits, and each lost session its close. */
  debts(): Debt[] {
    const { world, site, server, holders, troubledUntil = 0 } = this.#cluster;
    const waiting = server.tables.commands.where(({ reply }) => reply === undefined);
    const stale = [...holders].flatMap(({ opening }) => (opening.stale ? opening : []));
    return [
      ...waiting.map(({ number, kind, session }) => ({
        what: `the reply to ${kind} ${number} of ${session}`,
        dueAt: 0,
        life: site.life(session),
      })),
      ...stale.map(({ node, life }) => ({
        what: `the close of ${life.id}, which ${node.name} has lost,`,
        dueAt: 0,
        slackMs: this.#noticedWithinMs,
      })),
      ...(world.now <= troubledUntil ? [{ what: "the end of the faults", dueAt: troubledUntil }] : []),
    ];
  }

  /** A holder hears of a takeover at its next renewal, and of a delete at its next poll. */
  get #noticedWithinMs() {
    return Math.max(this.#cluster.leaseMs / 5, 1000) + 200;
  }

  /** A holder that has lost its session signals what it runs. */
  #checkOusted() {
    const { world, holders, troubledUntil = 0 } = this.#cluster;
    for (const { oustedAt, opening } of holders) {
      if (oustedAt === undefined) continue;
      const shouldKnow = world.now >= Math.max(oustedAt, troubledUntil) + this.#noticedWithinMs;
      const running = [...opening.effects].find(({ signal }) => signal && !signal.aborted);
      world.check(
        "a holder that has lost its session stops",
        !shouldKnow || !running,
        `${opening.node.name} still runs ${opening.life.id}`,
      );
    }
  }
}
