import type { Node } from "../hosted/node.ts";
import { never } from "../world/world.ts";
import type { Cluster } from "./cluster.ts";
import type { Ask } from "./database/tables.ts";

const RECONNECT_DELAY_MS = 200;

/** A statement on its way. */
interface Sent {
  readonly statement: string;
  /** Until when it waits for a server that is down. */
  readonly patientUntil: number;
  /** Runs it on the server, and gives what its answer does on the node. */
  run(): () => void;
  fail(): void;
}

/** The network between one node and the server. A statement is slow, is lost, or takes effect and loses its answer. */
export class Connection {
  readonly node: Node;
  /** Until then nothing passes either way, though neither side is told. */
  cutUntil = 0;
  /** How many statements it has sent. */
  sent = 0;
  readonly #cluster: Cluster;

  constructor(cluster: Cluster, node: Node) {
    this.#cluster = cluster;
    this.node = node;
  }

  readonly ask: Ask = (statement, work, patience) => {
    if (this.node.dead) return never();
    const { world, leaseMs } = this.#cluster;
    this.sent++;
    this.node.statementsOut++;
    return new Promise((resolve, reject) => {
      const run = () => {
        // The answer may be a while, and a rejection must not look unhandled meanwhile.
        const outcome = (async () => this.#cluster.transact(work))();
        outcome.catch(() => {});
        return () => {
          this.node.statementsOut--;
          resolve(outcome);
        };
      };
      const fail = () => {
        this.#cluster.trouble();
        this.arrive(1, () => {
          world.story?.tell(`${statement} of ${this.node.name} fails`);
          this.node.statementsOut--;
          reject(this.node.breakStore());
        });
      };
      this.#send({ statement, patientUntil: patience ? world.now + leaseMs : 0, run, fail });
    });
  };

  /** Has something from the server happen on the node, once the network and the node let it. */
  readonly arrive = (delayMs: number, happen: () => void) => {
    const { world } = this.#cluster;
    world.after(Math.max(delayMs, this.cutUntil - world.now), happen, this.node);
  };

  cutOff() {
    const cluster = this.#cluster;
    const forMs = cluster.someOutage();
    cluster.world.story?.tell(`  ${this.node.name}, for ${forMs} ms`);
    cluster.trouble(forMs);
    this.cutUntil = Math.max(this.cutUntil, cluster.world.now + forMs);
  }

  /** What has left the node reaches the server even if the node then pauses or dies. */
  #send(sent: Sent) {
    const { world } = this.#cluster;
    const cutMs = this.cutUntil - world.now;
    if (cutMs > 0 && world.chance(0.3)) return sent.fail();
    world.after(Math.max(cutMs, 0) + world.between(0, 2) + this.#slowness(sent), () => this.#serve(sent));
  }

  #serve(sent: Sent) {
    const { world, server } = this.#cluster;
    const { node } = this;
    if (server.isDown)
      return world.now < sent.patientUntil
        ? this.arrive(RECONNECT_DELAY_MS, () => this.#send(sent))
        : sent.fail();
    const risk = this.#cluster.riskOf(sent.statement);
    if (world.fault("statement is lost", risk)) return sent.fail();
    if (world.fault("statement takes effect after it has failed", risk / 2)) {
      world.after(world.between(2, 40), () => server.isDown || sent.run());
      return sent.fail();
    }
    const answer = sent.run();
    if (world.fault("answer is lost", risk)) return sent.fail();
    if (world.fault("node dies in a statement", risk / 2)) return void node.crash();
    if (world.fault("node pauses in a statement", risk / 2)) this.#cluster.pause(node);
    if (world.fault("database crashes after a statement", risk / 4)) this.#cluster.crashDatabase();
    const delayMs = this.#slowness(sent);
    if (delayMs > 0 || node.dead || Math.max(node.pausedUntil, this.cutUntil) > world.now)
      this.arrive(delayMs, answer);
    else answer();
  }

  #slowness({ statement }: Sent) {
    const cluster = this.#cluster;
    const { world } = cluster;
    const risk = cluster.riskOf(statement);
    if (!world.fault("slow statement", 2 * risk)) return 0;
    const delayMs = world.chance(statement === "renew" ? 0.5 : 0.1)
      ? cluster.someOutage()
      : world.pick([10, 40, 300]);
    world.story?.tell(`  ${statement} of ${this.node.name}, by ${delayMs} ms`);
    cluster.trouble(delayMs);
    return delayMs;
  }
}
