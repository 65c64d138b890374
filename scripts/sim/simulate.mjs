import { AsyncResource } from "node:async_hooks";
import { setImmediate } from "node:timers/promises";
import { actionDeck, actor, decide, goOn, perform, register } from "./actions.mjs";
import { checkCommit } from "./commit-checks.mjs";
import { Disk } from "./disk.mjs";
import { compareAttachment, compareClassifier, compareWatchers, probe } from "./probes.mjs";
import { Process } from "./process.mjs";
import { Promises } from "./promises.mjs";
import { PROJECTORS } from "./provider.mjs";
import { Injected, World } from "./world.mjs";

const MAX_EVENTS = 20_000;
const MAX_SETTLING_ROUNDS = 60;

/**
 * Plays the run of one seed, and returns the invariant that it broke, if any.
 * @param coverage Counts are added to it.
 * @param lines If given, the story of the run is added to it.
 */
export async function simulate(seed, coverage = {}, lines = undefined) {
  const world = new World(seed, coverage, lines);
  const onRejection = (error) => world.check("no unhandled rejection", false, error?.stack ?? String(error));
  process.on("unhandledRejection", onRejection);
  try {
    await new Run(world).play();
  } catch (error) {
    world.check("no call fails unexpectedly", false, error.stack);
  } finally {
    await setImmediate();
    process.off("unhandledRejection", onRejection);
  }
  return world.violation;
}

/** One session's life: a storm of actions and faults through many processes, then a calm. */
class Run {
  /** What the tools have done, by invocation id, and the invocation id of each of the model's calls. */
  invocations = new Map();
  invocationIds = new Map();
  /** The run that each subagent's run works for. */
  parents = new Map();
  repeatable = [];
  queued = [];
  #owner;
  #ambush;
  #events = 0;

  constructor(world) {
    this.world = world;
    // Bound here, or the runtime would take the action for a call by the tool or hook that made the commit.
    const spring = AsyncResource.bind((owner) => this.#spring(owner));
    this.disk = new Disk(world, (writes, applied, owner) => {
      checkCommit(this, writes, applied, owner);
      if (this.#ambush) void spring(owner);
    });
    this.promises = new Promises(world, this.disk);
    this.laneNames = ["main", "second", "third"].slice(0, world.pick([1, 1, 2, 3]));
    this.manual = world.chance(0.1);
    const callbacks = {
      systemPrompt: () =>
        world.fault("systemPrompt throws", 0.005) ? Promise.reject(new Injected()) : "Help.",
      toolContext: () => (world.fault("toolContext throws", 0.015) ? Promise.reject(new Injected()) : {}),
      entryProjectors: PROJECTORS,
    };
    this.settings = {
      drive: this.manual ? "manual" : "automatic",
      outbox: world.chance(0.2),
      // Without callbacks, the commit of one effect's outcome can hold the next one's intent.
      ...(world.chance(0.5) ? callbacks : { systemPrompt: "Help." }),
      steeringMode: world.pick(["all", "one-at-a-time"]),
      followUpMode: world.pick(["all", "one-at-a-time"]),
      toolExecution: world.chance(0.2) ? "sequential" : "parallel",
      retry: { maxAttempts: world.pick([2, 4]), baseDelayMs: 40, maxDelayMs: 1000 },
      limits: { streamIdleMs: 500, abortGraceMs: 50, maxParallelTools: world.pick([1, 2, 16]) },
      compaction: { enabled: world.chance(0.9), keepRecentTokens: world.pick([5, 200]) },
    };
    world.story?.tell(JSON.stringify(this.settings));
  }

  /** The calls that have asked for approval, decided or not. */
  gatedCalls() {
    const calls = [...this.disk.records.all("op.call").values()];
    return calls
      .filter((call) => call.status === "awaiting_approval")
      .map(({ invocationId }) => invocationId);
  }

  async play() {
    this.#restart();
    await this.#storm();
    this.world.calm = true;
    this.world.story?.tell("CALM");
    await this.#settle();
    if (this.world.violation) return;
    const owner = this.#owner;
    owner.checkNothingHeld();
    this.promises.verify();
    for (const id of this.invocations.keys()) {
      this.world.check(
        "a tool's result is true",
        this.disk.records.entries.has(id),
        `${id} ran and has none`,
      );
    }
    await probe(this, owner, compareWatchers);
    if (this.world.chance(0.1)) await probe(this, owner, compareAttachment);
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
      world.after(world.pick([0, 0, 2, 10, 25, 50, 100, 300]), () => {
        due = true;
      });
      await this.#pass(() => due && this.#isUp());
      const owner = this.#owner;
      if (world.violation) return;
      if (world.chance(0.3)) await probe(this, owner, compareWatchers);
      if (world.chance(0.04)) await probe(this, owner, compareAttachment);
      if (world.chance(0.1)) await probe(this, owner, compareClassifier);
      if (owner.dead) continue;
      // Several calls in one tick race on the mutation line.
      for (let burst = world.pick([1, 1, 1, 2, 3]); burst > 0; burst--) this.#act(owner, world.pick(deck));
      if (world.chance(0.4)) this.#ambush = { commits: world.between(1, 6), action: world.pick(deck) };
      if (this.manual) this.#release(owner, world.between(0, 6));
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
  async #spring(owner) {
    if (--this.#ambush.commits > 0) return;
    const { action } = this.#ambush;
    this.#ambush = undefined;
    for (let ticks = this.world.between(0, 30); ticks > 0; ticks--) await undefined;
    if (!this.world.calm && !this.world.probing && owner === this.#owner) this.#act(owner, action);
  }

  #act(owner, action) {
    const { world } = this;
    if (!owner.harness || owner.dead) return;
    const children = [...this.disk.records.all("lane")].filter(
      ([name, head]) => name.includes("/") && head.operationId,
    );
    // Users can reach a subagent's lane too.
    const meddles = children.length > 0 && world.chance(0.3);
    perform(action, actor(this, owner, meddles ? world.pick(children)[0] : world.pick(this.laneNames)));
  }

  #release(owner, steps) {
    const name = this.world.pick(this.laneNames);
    for (let step = 0; step < steps; step++) {
      const release = () => owner.stopping || goOn(actor(this, owner, name), "executeAction");
      this.world.after(step * 3, release, owner);
    }
  }

  /** As a host would: registers everything, decides what waits, and resumes each open lane, until none is open. */
  async #settle() {
    const { world } = this;
    let registered;
    for (let round = 0; !world.violation; round++) {
      await this.#pass(() => false);
      if (world.violation) return;
      const owner = this.#owner;
      world.check("everything settles", this.#isUp(), "the process neither runs nor exits");
      if (world.violation) return;
      const open = (await owner.harness.lanes()).filter(({ operation }) => operation);
      if (open.length === 0) return;
      const stuck = !this.manual && open.some(({ operation }) => operation.status === "running");
      const statuses = () => open.map(({ name, operation }) => `${name} is ${operation.status}`).join(", ");
      world.check("everything settles", !stuck && round < MAX_SETTLING_ROUNDS, statuses);
      if (registered !== owner) {
        register(owner, "tools", owner.someTools());
        register(owner, "models", owner.someModels());
        registered = owner;
      }
      for (const id of this.gatedCalls()) decide(actor(this, owner, "main"), id);
      for (const { name, operation } of open) {
        if (!operation.parent) goOn(actor(this, owner, name), this.manual ? "runToCompletion" : "resume");
      }
      // A wait that is too long to sleep through has to pass too.
      world.after(1000, () => {});
    }
  }

  #isUp() {
    const owner = this.#owner;
    return owner.harness && !owner.dead && !owner.stopping && !owner.diskBroke;
  }

  /** Lets time pass until `done`, or until nothing more can happen. */
  async #pass(done) {
    const { world } = this;
    for (let idleTicks = 0; idleTicks < 3 && !world.violation; ) {
      await setImmediate();
      if (done()) return;
      const event = this.#owner.dead ? () => this.#restart() : world.take();
      // A manual drive can wait for a turn of the event loop, so one idle tick does not prove a standstill.
      idleTicks = event ? 0 : idleTicks + 1;
      if (event && ++this.#events > MAX_EVENTS) world.check("everything settles", false, "it never stops");
      event?.();
    }
  }

  #restart() {
    const { world, disk } = this;
    if (this.#owner && world.chance(0.5)) disk.losePower();
    world.now += world.pick([1, 1, 200]);
    world.story?.tell("START");
    const owner = new Process(this);
    this.#owner = owner;
    void owner.start().then((open) => {
      for (const state of disk.records.all("op.state").values()) world.count("recoveries", state.at);
      if (world.chance(0.5)) perform("watch", actor(this, owner, world.pick(this.laneNames)));
      if (world.chance(0.4)) return;
      for (const { lane, parent } of open) if (!parent) goOn(actor(this, owner, lane), "resume");
    });
  }
}
