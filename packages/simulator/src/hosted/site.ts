import type { LaneSnapshot } from "@keelson/core";
import { Disk, type OnCommit } from "../session/disk.ts";
import { newRun } from "../session/run.ts";
import { Volume } from "../session/volume.ts";
import type { World } from "../world/world.ts";
import { checkClose } from "./closes.ts";
import type { Deployment } from "./deployment.ts";
import { Life } from "./life.ts";
import { type Node, Opening } from "./node.ts";
import { type Plan, quotasOf, somePlan } from "./plan.ts";
import { Quotas } from "./quotas.ts";

const MOST_WRITES = 20_000;

/** Somebody who folds a watch's events into its snapshot. */
export interface Watcher {
  readonly name: string;
  readonly node: Node;
  readonly life: Life;
  snapshot: LaneSnapshot;
  /** Without an entry to go by, it cannot tell its session from the next of that id. */
  hasSeenEntry: boolean;
}

/** What outlives the processes of a run with many sessions: the store, and all that has been seen from outside. */
export class Site {
  readonly world: World;
  readonly volume = new Volume();
  readonly deployment: Deployment;
  readonly plan: Plan;
  /** The processes that have started and have neither died nor finished their close. */
  readonly nodes = new Set<Node>();
  /** Who has each session's writer lock. */
  readonly holders = new Map<Life, Opening>();
  /** The commands that any process may give again. */
  readonly repeatable: { readonly life: Life; again(by: Node): void }[] = [];
  readonly watchers = new Set<Watcher>();
  readonly quotas: Quotas = new Quotas(this);
  /** How many commits and openings there have been. */
  writes = 0;
  /** Whether any process has died, or any session been cut off, so that work which was begun may never have been seen. */
  hasLostWork = false;
  /** Whether any call of the store has been held up for long. */
  hasStalled = false;
  /** Whether a scan of a local store has stalled, so that its rows may be of work that was done meanwhile. */
  hasStaleScan = false;
  /** No work counts as late for having lain before this time. */
  excusedUntil = 0;
  /** Hears of each commit, once it has been checked. */
  onCommit = () => {};
  readonly #lives = new Map<string, Life>();
  #toldOf?: string;

  constructor(world: World, deploy: (site: Site) => Deployment) {
    this.world = world;
    this.deployment = deploy(this);
    this.plan = somePlan(world, this.deployment);
  }

  /** The sessions that are in the store. */
  get stored() {
    return [...this.#lives.values()].filter(({ state }) => state === "stored");
  }

  /** A process that a client can call now. It may be closing. */
  someNode() {
    return this.world.pick([...this.nodes].filter(({ isUp }) => isUp));
  }

  /** The session that has this id now, or that will have it next. */
  life(id: string) {
    const life = this.#lives.get(id) ?? this.#newLife(id);
    this.#lives.set(id, life);
    return life;
  }

  /** Makes a session in the store. */
  async create(id: string) {
    const life = this.life(id);
    const isAskedFor = !this.deployment.ordersDelete || [...life.pending].some(({ makes }) => makes);
    this.world.check("a deleted session stays gone", isAskedFor, `${id} is made, and no call asks for it`);
    life.state = "stored";
    await life.disk.load();
  }

  /** Gives a node the session's writer lock. */
  hold(id: string, node: Node) {
    const life = this.life(id);
    this.#outdate(life);
    const opening = new Opening(this.world, node, life);
    this.world.story?.tell(`${node.name} opens ${id}`);
    this.holders.set(life, opening);
    node.openings.add(opening);
    this.#countWrite();
    return opening;
  }

  /** The node has closed the session, or has died. */
  release(opening: Opening) {
    const { node, life } = opening;
    this.world.story?.tell(`${node.name} lets go of ${life.id}`);
    if (!node.dead) checkClose(opening);
    opening.closed = true;
    this.hasLostWork ||= node.dead || node.stopping || opening.diskBroke || opening.stale;
    node.openings.delete(opening);
    if (this.holders.get(life) === opening) this.holders.delete(life);
  }

  /** Takes a session out of the store, whoever holds it. */
  erase(id: string) {
    const life = this.life(id);
    this.world.story?.tell(`${id} is erased`);
    life.disk.erase();
    life.state = "erased";
    this.hasLostWork = true;
    this.#outdate(life);
    this.#lives.delete(id);
    const next = this.life(id);
    for (const pending of life.pending) {
      next.pending.add(pending);
      pending.note?.(next);
    }
    for (const note of life.notes) {
      next.notes.add(note);
      note(next);
    }
    for (const pending of life.deletes) next.deletes.add(pending);
  }

  /** Lets work lie for this long from now, because of a fault that may have hidden it. */
  excuse(delayMs: number) {
    this.excusedUntil = Math.max(this.excusedUntil, this.world.now + delayMs);
  }

  /** Says whose the next lines of the story are. */
  tellOf(id: string) {
    if (this.#toldOf !== id) this.world.story?.tell(`[${id}]`);
    this.#toldOf = id;
  }

  #newLife(id: string) {
    const { world, plan, volume } = this;
    const onCommit: OnCommit = (writes, applied, owner) => {
      this.tellOf(id);
      life.checkCommit(writes, applied, owner);
      this.quotas.checkCommit(life.run, writes, applied.changes);
      this.#countWrite();
      this.onCommit();
    };
    const settings = { ...plan.settings, outbox: plan.hasOnResult, quotas: quotasOf(plan, id) };
    const life: Life = new Life(
      newRun(world, new Disk(world, onCommit, id, volume), settings, { hosted: true }),
    );
    return life;
  }

  /** Whoever holds the session has lost it. */
  #outdate(life: Life) {
    const holder = this.holders.get(life);
    if (holder) holder.stale = this.hasLostWork = true;
  }

  /** A host that spins may never let time pass, so only its death ends the run. */
  #countWrite() {
    if (++this.writes < MOST_WRITES) return;
    this.world.check("everything settles", false, "it never stops writing");
    for (const node of this.nodes) void node.crash();
  }
}
