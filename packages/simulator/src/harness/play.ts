import { AsyncResource } from "node:async_hooks";
import { setImmediate } from "node:timers/promises";
import { someSettings } from "../application/settings.ts";
import { checkCommit } from "../checks/commits.ts";
import { checkEnd } from "../checks/end.ts";
import { compareListing } from "../checks/listings.ts";
import { checkDeadline } from "../checks/liveness.ts";
import { Disk } from "../session/disk.ts";
import { newRun, type Run } from "../session/run.ts";
import { Process } from "../world/process.ts";
import type { World } from "../world/world.ts";
import { actOn } from "./act.ts";
import { type ActionName, actionDeck, decide, goOn, perform, setModels, setTools } from "./actions.ts";
import { attach, someModels, someTools } from "./attach.ts";
import { compareAttachment, compareClassifier, compareReaders, compareWatchers, probe } from "./probes.ts";
import { checkNothingStalls } from "./stalls.ts";
import { deliver, resolve, SCHEDULES, signal, unschedule } from "./wait-actions.ts";

const MAX_EVENTS = 20_000;
const MAX_SETTLING_ROUNDS = 60;
/** A stall or a hang that began before the calm, a restart, a Retry-After and a round of settling, one after another. */
const LONGEST_WAIT_MS = 15_000;
const LONGEST_MANUAL_ROUND_MS = 3000;
const LONGEST_QUOTA_WAIT_MS = 150_000;

/** Plays one session on a bare harness. */
export const playHarness = (world: World) => new Simulation(world).play();

/** One session's life: a storm of actions and faults through many processes, then a calm. */
class Simulation {
  readonly world: World;
  readonly disk: Disk;
  readonly #run: Run;
  readonly #laneNames: readonly [string, ...string[]];
  readonly #manual: boolean;
  #owner: Process;
  #ambush?: { commits: number; readonly action: ActionName };
  #events = 0;

  constructor(world: World) {
    this.world = world;
    // Bound here, or the runtime would take the action for a call by the tool or hook that made the commit.
    const spring = AsyncResource.bind((owner: Process) => this.#spring(owner));
    this.disk = new Disk(world, (writes, applied, owner) => {
      checkCommit(this.#run, writes, applied, owner);
      if (this.#ambush) void spring(owner);
    });
    this.#laneNames = ["main", ...["second", "third"].slice(0, world.pick([0, 0, 1, 2]))];
    const settings = someSettings(world);
    this.#run = newRun(world, this.disk, settings);
    this.#manual = settings.drive === "manual";
    world.story?.tell(JSON.stringify(settings));
    this.#owner = this.#start();
  }

  async play() {
    await this.#storm();
    this.world.calm = true;
    this.world.story?.tell("CALM");
    await this.#settle();
    if (this.world.violation) return;
    const owner = this.#owner;
    owner.checkNothingHeld();
    checkEnd(this.#run);
    await probe(this.#run, owner, compareWatchers);
    if (this.world.chance(0.1)) await probe(this.#run, owner, compareAttachment);
    owner.stop();
    await this.#pass(() => owner.dead);
  }

  async #storm() {
    const { world } = this;
    const deck = actionDeck(world);
    // Most faults need few steps, and a short story is easier to read. Some runs go on for long.
    const steps = world.chance(0.08) ? world.between(10, 30) : world.between(2, 5);
    this.#act(await this.#whenUp(), world.pick(["prompt", "prompt", "send"]));
    for (let left = steps; left > 0 && !world.violation; left--) {
      let due = false;
      world.after(world.pick([0, 0, 2, 10, 25, 50, 100, 300, 1200]), () => {
        due = true;
      });
      await this.#pass(() => due && this.#isUp());
      const owner = this.#owner;
      if (world.violation) return;
      if (world.chance(0.3)) await probe(this.#run, owner, compareWatchers);
      if (world.chance(0.04)) await probe(this.#run, owner, compareAttachment);
      if (world.chance(0.3)) {
        await probe(this.#run, owner, compareReaders);
        await probe(this.#run, owner, compareListing);
      }
      if (world.chance(0.1)) await probe(this.#run, owner, compareClassifier);
      if (owner.dead) continue;
      // Several calls in one tick race on the mutation line.
      for (let burst = world.pick([1, 1, 1, 2, 3]); burst > 0; burst--) this.#act(owner, world.pick(deck));
      if (world.chance(0.4)) this.#ambush = { commits: world.between(1, 6), action: world.pick(deck) };
      if (this.#manual) this.#release(owner, world.between(0, 6));
      if (world.fault("crash", 0.03)) world.after(world.between(0, 20), () => owner.crash(), owner);
      else if (world.fault("close", 0.015)) owner.stop();
      else if (world.fault("drain", 0.015)) owner.stop({ drain: true });
    }
  }

  async #whenUp() {
    await this.#pass(() => this.#isUp());
    return this.#owner;
  }

  /** Acts a few promise ticks after a commit, which reaches the races that no timer can. */
  async #spring(owner: Process) {
    if (!this.#ambush || --this.#ambush.commits > 0) return;
    const { action } = this.#ambush;
    this.#ambush = undefined;
    for (let ticks = this.world.between(0, 30); ticks > 0; ticks--) await undefined;
    if (!this.world.calm && !this.world.probing && owner === this.#owner) this.#act(owner, action);
  }

  #act(owner: Process, action: ActionName) {
    const { world } = this;
    if (!owner.attached || owner.dead) return;
    const children = [...this.disk.records.all("lane")].filter(
      ([name, head]) => name.includes("/") && head.operationId,
    );
    // Users can reach a subagent's lane too.
    const child = children.length > 0 && world.chance(0.3) ? world.pick(children) : undefined;
    perform(action, actOn(this.#run, owner, child?.[0] ?? world.pick(this.#laneNames)));
  }

  #release(owner: Process, steps: number) {
    const name = this.world.pick(this.#laneNames);
    for (let step = 0; step < steps; step++) {
      const release = () => owner.stopping || goOn(actOn(this.#run, owner, name), "executeAction");
      this.world.after(step * 3, release, owner);
    }
  }

  /** As a host would: registers everything, decides what waits, and resumes each open lane, until none is open. */
  async #settle() {
    const { world } = this;
    let registered: Process | undefined;
    for (let round = 0; !world.violation; round++) {
      // A request that is parked before its hook keeps its watchdog going, so time alone would never come to rest.
      const until = this.#manual ? world.now + LONGEST_MANUAL_ROUND_MS : Number.POSITIVE_INFINITY;
      const hasRun = () => this.#isUp() && this.disk.records.all("op.state").size > 0;
      // No time passes while the lanes are listed, so that must not queue behind a slow call of the disk.
      await this.#pass(() => world.now > until && hasRun() && this.#owner.lagging === 0);
      if (world.violation) return;
      const owner = this.#owner;
      world.check("everything settles", this.#isUp(), "the process neither runs nor exits");
      if (world.violation) return;
      // Listing the lanes may read the disk, and here nothing would let that time pass.
      world.probing = true;
      const lanes = await owner.harness.lanes();
      world.probing = false;
      const open = lanes.flatMap(({ name, operation }) => (operation ? { name, operation } : []));
      const { records } = this.disk;
      if (open.length === 0 && records.all("timer").size === 0) return;
      const stuck = !this.#manual && open.some(({ operation }) => operation.status === "running");
      const statuses = () => open.map(({ name, operation }) => `${name} is ${operation.status}`).join(", ");
      world.check("everything settles", !stuck && round < MAX_SETTLING_ROUNDS, statuses);
      checkNothingStalls(this.#run, owner, open);
      if (registered !== owner) {
        setTools(owner, someTools(this.#run, owner));
        setModels(owner, someModels(this.#run, owner));
        registered = owner;
      }
      this.#answer(owner);
      for (const { name, operation } of open) {
        if (!operation.parent)
          goOn(actOn(this.#run, owner, name), this.#manual ? "runToCompletion" : "resume");
      }
      // A wait that is too long to sleep through has to pass too.
      world.after(this.#run.settings.quotas ? 30_000 : 1000, () => {});
    }
  }

  /** Does what the outside world owes: it answers each question, sends each signal that never times out, and ends each schedule. */
  #answer(owner: Process) {
    const act = actOn(this.#run, owner, "main");
    const { records } = this.disk;
    for (const id of records.callsThatAre("awaiting_approval")) decide(act, id);
    for (const id of records.callsThatAre("awaiting_result")) resolve(act, id);
    for (const call of records.all("op.call").values()) {
      for (const { name, until, offer } of ("waits" in call && call.waits) || [])
        if (until === undefined && !offer) signal(act, name);
    }
    if (records.all("timer").size === 0) return;
    for (const name of SCHEDULES) unschedule(act, name);
    deliver(act);
  }

  #isUp() {
    const owner = this.#owner;
    return owner.attached && !owner.dead && !owner.stopping && !owner.diskBroke;
  }

  /** Lets time pass until `done`, or until nothing more can happen. */
  async #pass(done: () => boolean) {
    const { world } = this;
    for (let idleTicks = 0; idleTicks < 3 && !world.violation; ) {
      await setImmediate();
      if (done()) return;
      // A manual drive and a tool that waits take turns of the event loop. Mostly, no time passes during those.
      const isBusy = process.getActiveResourcesInfo().includes("Immediate");
      const mayPass = !isBusy || (!world.calm && world.chance(0.1 * world.intensity("slow event loop")));
      const event = this.#owner.dead ? () => this.#restart() : mayPass ? world.take() : undefined;
      idleTicks = event || isBusy ? 0 : idleTicks + 1;
      if (idleTicks === 0 && ++this.#events > MAX_EVENTS)
        world.check("everything settles", false, "it never stops");
      checkDeadline(this.#run, this.#run.settings.quotas ? LONGEST_QUOTA_WAIT_MS : LONGEST_WAIT_MS);
      event?.();
    }
  }

  #restart() {
    if (this.world.chance(0.5)) this.disk.losePower();
    this.#owner = this.#start();
  }

  #start() {
    const { world, disk } = this;
    world.now += world.pick([1, 1, 200, 2500]);
    world.story?.tell("START");
    const owner = new Process(world);
    void attach(this.#run, owner).then((open) => {
      for (const state of disk.records.all("op.state").values()) world.count("recoveries", state.at);
      if (world.chance(0.5)) perform("watch", actOn(this.#run, owner, world.pick(this.#laneNames)));
      if (world.chance(0.4)) return;
      for (const { lane, parent } of open) if (!parent) goOn(actOn(this.#run, owner, lane), "resume");
    });
    return owner;
  }
}
