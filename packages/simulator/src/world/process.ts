import assert from "node:assert/strict";
import { getEventListeners, setMaxListeners } from "node:events";
import type { LaneSnapshot, ModelFailure, ModelRequest } from "@keelson/core";
import type { AgentHarness, AgentHarnessOptions, AgentLane, Clock } from "@keelson/runtime";
import { type Context, StoreFailed, withAbortSignal } from "@keelson/session";
import { Injected, never, type World } from "./world.ts";

/** Longer than the delays of storage and listeners can add up to. */
export const EXIT_AFTER_MS = 3000;

/** How the error of a store that fails names it. */
export const STORE_NAME = "the simulated store";

/** What a call gives when it succeeds, whether or not it wraps that in a `Result`. */
export type Success<Given> = Given extends { ok: true; value: infer Value }
  ? Value
  : Given extends { ok: false }
    ? never
    : Given;

/** A request in flight, and what the provider has charged for it. */
export interface Bill {
  readonly purpose: ModelRequest["purpose"] | "poll";
  readonly signal: AbortSignal;
  billed: number;
  failure?: ModelFailure;
}

interface PendingCall {
  readonly label: string;
  settled?: Promise<void>;
}

/** One life of the application. Once it is dead, nothing that it waits for happens, and nothing it does counts. */
export class Process {
  dead = false;
  stopping = false;
  diskBroke = false;
  /** That stops its harness if a drive made the read, and otherwise fails one call. */
  hasFailedRead = false;
  /** It has lost its session to another process, or to a delete, and may not know yet. It can store nothing. */
  stale = false;
  /** Until then, nothing that it waits for happens. */
  pausedUntil = 0;
  options: Omit<AgentHarnessOptions, "session"> = {};
  /** The timers that the runtime has set and not cleared. */
  timers = 0;
  /** The storage calls and listeners that are under way. */
  lagging = 0;
  /** The public calls that have not settled. */
  calls = new Set<PendingCall>();
  /** The request in flight for each run. */
  requests = new Map<string, Bill>();
  watchers = new Set<{ readonly name: string; snapshot: LaneSnapshot; busy: boolean }>();
  lanes = new Map<string, AgentLane>();
  readonly clock: Clock = {
    now: () => this.#world.now,
    random: () => this.#world.next(),
    nextTurn: async () => this.lag("turns"),
    setTimer: (callback, delayMs) => this.#setTimer(callback, delayMs),
  };
  #world: World;
  #harness?: AgentHarness;
  #signal = new AbortController().signal;
  #context = withAbortSignal(this.#signal);

  constructor(world: World) {
    this.#world = world;
    setMaxListeners(0, this.#signal);
  }

  get attached() {
    return this.#harness !== undefined;
  }

  get mayFault() {
    return this.diskBroke || this.hasFailedRead;
  }

  get harness() {
    return this.#harness ?? assert.fail("The process has not attached.");
  }

  set harness(harness: AgentHarness) {
    this.#harness = harness;
  }

  /** Waits for a delay, or for the signal. */
  sleep(delayMs: number, signal?: AbortSignal): Promise<void> | undefined {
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
  lag(kind: string) {
    const world = this.#world;
    if (world.probing || !world.chance(0.3 * world.intensity(`slow ${kind}`))) return undefined;
    this.lagging++;
    return this.sleep(world.between(1, 8))?.then(() => void this.lagging--);
  }

  /** Makes a public call. `heard` gets the value of a success, unless the process has died. */
  call<Given>(
    label: string,
    make: (context: Context) => Promise<Given>,
    heard?: (value: Success<Given>) => void,
  ) {
    const world = this.#world;
    const pending: PendingCall = { label };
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
      const { ok, value, error } = (result ?? {}) as { ok?: boolean; value?: unknown; error?: Error };
      const given = ok ? value : result;
      const { reason, kind } = (given ?? {}) as { reason?: string; kind?: string };
      world.story?.tell(`  ${label}: ${error?.name ?? reason ?? kind ?? "ok"}`);
      if (ok === false) world.count("refusals", String(error?.name));
      else heard?.(given as Success<Given>);
    };
    pending.settled = settled()
      .catch((error: Error) => {
        world.story?.tell(`  ${label}: rejects with ${error.name}`);
        world.check(
          "no call fails unexpectedly",
          this.dead || this.explains(error),
          `${label}: ${error.stack}`,
        );
      })
      .finally(() => this.calls.delete(pending));
    return pending.settled;
  }

  /** Whether what has been done to it accounts for a call that rejects so. */
  explains({ name }: Error) {
    const excused: Record<string, boolean> = {
      Injected: true,
      SendCancelled: true,
      Closed: this.stopping,
      HarnessFault: this.mayFault,
      StoreFailed: this.hasFailedRead,
    };
    return excused[name] === true;
  }

  breakDisk(): Error {
    this.diskBroke = true;
    return new Injected("The disk failed.");
  }

  failRead(): Error {
    this.hasFailedRead = true;
    return new StoreFailed(STORE_NAME, new Injected("A read failed."));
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
    void this.call(drain ? "drain and close" : "close", close);
  }

  checkNothingHeld() {
    const world = this.#world;
    world.check("every call settles", this.calls.size === 0, () =>
      [...this.calls].map(({ label }) => label).join(),
    );
    const listeners = getEventListeners(this.#signal, "abort").length;
    world.check(
      "no timer or listener leaks",
      this.timers + listeners === 0,
      `${this.timers} and ${listeners}`,
    );
  }

  #setTimer(callback: () => void, delayMs: number) {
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
