import type { NewEntry } from "@keelson/session";
import { elapse } from "../world/elapse.ts";
import { stackOf } from "../world/world.ts";
import { applicationOf } from "./application.ts";
import { forget } from "./client.ts";
import type { Life } from "./life.ts";
import { Node } from "./node.ts";
import type { Site } from "./site.ts";

/** A suspect may wait for the others to gather and for a round, and is held back for three seconds. */
const START_UP_MS = 5000;
/** A killer is set aside by the seventh start. A kill or two more may have come while another was at work beside it. */
const MOST_KILLS = 8;

const isHeadway = (entry: NewEntry) =>
  entry.type === "compaction" ||
  (entry.type === "message" && entry.message.role === "assistant" && entry.message.stopReason !== "error");

/** Keeps a deployment's processes running, and in the storm kills and redeploys them. */
export class Supervisor {
  readonly #site: Site;
  readonly #started: Node[] = [];
  /** Each killer's kills in the calm, since it last got any further. */
  readonly #streaks = new Map<string, { readonly turns: number; readonly kills: number }>();
  #isOver = false;

  constructor(site: Site) {
    this.#site = site;
  }

  start() {
    for (let left = this.#site.deployment.size; left > 0; left--) this.#startOne();
  }

  disturb() {
    const { world } = this.#site;
    const node = this.#site.someNode();
    if (!node) return;
    if (world.fault("crash", 0.03)) world.after(world.between(0, 20), () => node.crash(), node);
    else if (!node.stopping && world.fault("redeploy", 0.05))
      void this.#close(node, world.pick([0, 100, 30_000]));
  }

  async closeAll() {
    const { world, nodes } = this.#site;
    this.#isOver = true;
    for (const node of nodes) void this.#close(node, 30_000);
    await elapse(world, 1000 + this.#site.deployment.lateMs, () => nodes.size === 0);
    world.check("due work is done in time", nodes.size === 0, "an idle host does not close");
  }

  /** Nothing of this run may go on into the next. */
  end() {
    this.#isOver = true;
    this.#site.world.story = undefined;
    for (const node of this.#started) void node.crash();
  }

  #startOne() {
    const site = this.#site;
    const { world } = site;
    const node = new Node(world);
    world.story?.tell(`START of ${node.name}`);
    this.#started.push(node);
    site.nodes.add(node);
    site.excuse(START_UP_MS);
    node.onDeath(() => this.#isOver || this.#bury(node));
    const start = async () => {
      node.host = await site.deployment.start(node, applicationOf(site, node));
    };
    start().catch((error: Error) => {
      const isExplained = node.explains(error) || site.deployment.explains?.(error);
      world.check("no call fails unexpectedly", isExplained, stackOf(error));
      void node.crash();
    });
  }

  async #close(node: Node, timeoutMs: number) {
    await node.close(timeoutMs);
    this.#replace(node);
  }

  #bury(node: Node) {
    const site = this.#site;
    const { world, deployment } = site;
    const killer = node.diedIn?.exits.isKiller ? node.diedIn.exits : undefined;
    for (const opening of node.openings) {
      opening.life.exits.count(killer);
      site.release(opening);
    }
    for (const life of site.plan.ids.map((id) => site.life(id)))
      for (const pending of life.pending) if (pending.node === node) forget(life, pending);
    if (killer) killer.kills++;
    if (killer && node.diedIn && world.calm) this.#checkKill(node.diedIn);
    const wasRunning = this.#replace(node);
    if (wasRunning && deployment.hasPowerLoss && !world.calm && world.chance(0.4))
      world.after(0, () => this.#losePower());
  }

  /** A finished turn or compaction clears a session's count, so the kills before it are not held against the host. */
  #checkKill({ id, exits, disk }: Life) {
    const key = `${id} ${exits.timesAside}`;
    const turns = [...disk.records.entries.values()].filter(isHeadway).length;
    const last = this.#streaks.get(key);
    this.#streaks.set(key, { turns, kills: last?.turns === turns ? last.kills + 1 : 1 });
    const kills = [...this.#streaks.values()].reduce((sum, streak) => sum + streak.kills, 0);
    this.#site.world.check("a killer is set aside", kills <= MOST_KILLS * this.#streaks.size, id);
  }

  #replace(node: Node) {
    const { world, nodes } = this.#site;
    if (!nodes.delete(node)) return false;
    const delayMs = world.pick([2, 2, 200, 2500]);
    this.#site.excuse(delayMs);
    world.after(delayMs, () => this.#isOver || this.#startOne());
    return true;
  }

  async #losePower() {
    const site = this.#site;
    for (const node of this.#started) void node.crash();
    await Promise.all(site.stored.map(({ disk }) => disk.losePower()));
    for (const { run } of site.stored) run.promises.verify();
  }
}
