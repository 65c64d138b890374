import { getEventListeners, setMaxListeners } from "node:events";
import { AgentHarness, withAbortSignal } from "keelson";
import { addHandlers } from "./hooks.mjs";
import { MODELS, provider } from "./provider.mjs";
import { makeTools } from "./tools.mjs";
import { Injected, never } from "./world.mjs";

/** Longer than the delays of storage and listeners can add up to. */
const EXIT_AFTER_MS = 3000;

/** One life of the application. Once it is dead, nothing that it waits for happens, and nothing it does counts. */
export class Process {
  dead = false;
  stopping = false;
  diskBroke = false;
  /** Set once it has attached. */
  harness;
  options;
  /** The timers that the runtime has set and not cleared. */
  timers = 0;
  /** The storage calls and listeners that are under way. */
  lagging = 0;
  /** The public calls that have not settled. */
  calls = new Set();
  /** The request in flight for each run. */
  requests = new Map();
  watchers = new Set();
  lanes = new Map();
  #run;
  #world;
  #context = withAbortSignal(new AbortController().signal);

  constructor(run) {
    this.#run = run;
    this.#world = run.world;
    setMaxListeners(0, this.#context.abortSignal);
  }

  async start() {
    const run = this.#run;
    const world = this.#world;
    const session = await run.disk.open(this);
    run.promises.verify();
    const clock = {
      now: () => world.now,
      random: () => world.next(),
      nextTurn: async () => this.lag("turns"),
      setTimer: (...args) => this.#setTimer(...args),
    };
    const registries = { models: this.someModels(), tools: this.someTools() };
    this.options = { ...run.settings, ...registries, model: MODELS[0], clock };
    try {
      const { harness, open } = await AgentHarness.create({ ...this.options, session });
      this.harness = harness;
      addHandlers(run, this);
      if (world.intensity("tool gated") + world.intensity("subagents") > 2) await this.#watchSuspensions();
      return open;
    } catch (error) {
      world.check("only storage faults the harness", this.diskBroke, error.stack);
      return this.crash();
    }
  }

  someModels() {
    return provider(
      this.#run,
      this,
      MODELS.filter(() => !this.#world.fault("model is missing", 0.1)),
    );
  }

  someTools() {
    return makeTools(this.#run, this).filter(() => !this.#world.fault("tool is missing", 0.1));
  }

  /** Waits for a delay, or for the signal. */
  sleep(delayMs, signal) {
    if (this.dead) return never();
    if (delayMs === 0 || signal?.aborted) return undefined;
    return new Promise((resolve) => {
      const wake = () => {
        cancel();
        signal?.removeEventListener("abort", wake);
        resolve();
      };
      const cancel = this.#world.after(delayMs, wake, this);
      signal?.addEventListener("abort", wake);
    });
  }

  /** A short delay, in the runs where this kind of thing is slow. */
  lag(kind) {
    const world = this.#world;
    if (world.probing || !world.chance(0.3 * world.intensity(`slow ${kind}`))) return undefined;
    this.lagging++;
    return this.sleep(world.between(1, 8)).then(() => void this.lagging--);
  }

  /** Makes a public call. `heard` gets the value of a success, unless the process has died. */
  call(label, make, heard) {
    const world = this.#world;
    const pending = { label };
    let context = this.#context;
    if (world.fault("caller stops waiting", 0.03)) {
      const controller = new AbortController();
      context = withAbortSignal(controller.signal);
      world.after(world.between(0, 30), () => controller.abort(new Injected("The caller left.")), this);
    }
    world.story?.tell(`call ${label}`);
    this.calls.add(pending);
    const settled = async () => {
      const result = await make(context);
      if (this.dead) return;
      const value = result?.ok ? result.value : result;
      world.story?.tell(`  ${label}: ${result?.error?.name ?? value?.reason ?? value?.kind ?? "ok"}`);
      if (result?.ok === false) world.count("refusals", result.error.name);
      else heard?.(value);
    };
    void settled()
      .catch((error) => {
        const excused = {
          Injected: true,
          SendCancelled: true,
          Closed: this.stopping,
          HarnessFault: this.diskBroke,
        };
        world.story?.tell(`  ${label}: rejects with ${error.name}`);
        world.check(
          "no call fails unexpectedly",
          this.dead || excused[error.name],
          `${label}: ${error.stack}`,
        );
      })
      .finally(() => this.calls.delete(pending));
  }

  breakDisk() {
    this.diskBroke = true;
    return new Injected("The disk failed.");
  }

  crash() {
    if (!this.dead) this.#world.story?.tell("CRASH");
    this.dead = true;
    return never();
  }

  /** Closes the harness, after a drain or at once, and checks that it lets go of everything. */
  stop({ drain = false } = {}) {
    if (this.stopping) return;
    this.stopping = true;
    const world = this.#world;
    const exit = () => {
      this.checkNothingHeld();
      this.dead = true;
    };
    const close = async () => {
      if (drain) await this.harness.drain({ timeoutMs: 100 }).catch(() => {});
      await this.harness.close().finally(() => {
        world.check("no timer or listener leaks", this.dead || this.timers === 0, "a timer outlives close");
        world.after(EXIT_AFTER_MS, exit, this);
      });
    };
    this.call(drain ? "drain and close" : "close", close);
  }

  checkNothingHeld() {
    const world = this.#world;
    world.check("every call settles", this.calls.size === 0, () =>
      [...this.calls].map(({ label }) => label).join(),
    );
    const listeners = getEventListeners(this.#context.abortSignal, "abort").length;
    world.check(
      "no timer or listener leaks",
      this.timers + listeners === 0,
      `${this.timers} and ${listeners}`,
    );
  }

  /** A run that went to sleep on a question which had been answered would never be woken. */
  async #watchSuspensions() {
    const watch = await this.harness.watchSession();
    watch.start(({ type, approvals = [] }) => {
      for (const { invocationId } of type === "run_suspend" ? approvals : []) {
        this.#world.check(
          "no wake-up is lost",
          !this.#run.promises.decisions.has(invocationId),
          invocationId,
        );
      }
    });
  }

  #setTimer(callback, delayMs) {
    let live = true;
    const clear = () => {
      if (live) this.timers--;
      live = false;
      cancel();
    };
    const fire = () => {
      clear();
      callback();
    };
    const cancel = this.#world.after(delayMs, fire, this);
    this.timers++;
    return clear;
  }
}
