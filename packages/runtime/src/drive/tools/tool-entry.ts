// A tool that waits is entered again from the top, and each entry must take the path that the last one took. So once a
// call has a wait, its steps and waits settle one at a time, in the order in which their outcomes were stored. After each,
// the tool runs as far as it can, and so asks for the next. A race therefore keeps its winner.
//
// An entry is still when it has been given all the outcomes that it has asked for, and nothing that it began through
// its `call` is under way. Only then are its open waits looked at. If it awaits some and none is over, it stops there:
// its promises are left pending for good, so none of its `catch` or `finally` blocks runs.
import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate } from "node:timers/promises";
import type { CallPause } from "@keelson/core/internal";
import { WatchedPromise } from "./watched-promise.ts";

/** A long replay lets the process do other work after this many outcomes. */
const TURNS_AT_ONCE = 500;
/** Small enough to fit thousands of places between two `seq`s. */
const PLACE_STEP = 2 ** -14;

/** Ends an entry of a tool with no result. */
export class ToolSuspended extends Error {
  override readonly name = "ToolSuspended";
  readonly pause: CallPause;
  constructor(pause: CallPause) {
    super("The tool stopped to wait. Let this error through.");
    this.pause = pause;
  }
}

/** What an entry needs of its waits. */
export interface OpenWaits {
  /** Ends one that is over, if the entry is still. Gives a pause if the tool awaits some and none is over. */
  advance(): Promise<CallPause | undefined>;
}

/** An outcome that the tool has asked for and not been given. */
interface Outcome {
  readonly promise: WatchedPromise<unknown>;
  readonly place: number;
  readonly read: () => unknown;
}

const runningStep = new AsyncLocalStorage<{ entry: ToolEntry | undefined }>();

/** One pass through a tool's `execute`, up to its result or until it stops to wait. */
export class ToolEntry {
  /** Set once the call has a wait. Until then, nothing is ordered and the entry cannot stop. */
  waits: OpenWaits | undefined;
  /** It leaves `running` before the outcome is put on the line, so that nothing from the tool can land after that. */
  state: "running" | "stopped" | "ended" = "running";
  readonly #onLateWork: () => void;
  readonly #ready: Outcome[] = [];
  #lastPlace = 0;
  #isSorted = true;
  readonly #underWay = { step: 0, storage: 0 };
  #hasMoved = false;
  #isTurning = false;
  #isLate = false;
  #interrupt: (error: unknown) => void = () => {};

  /** @param onLateWork Told once if the tool goes on after the entry has stopped. */
  constructor(onLateWork: () => void) {
    this.#onLateWork = onLateWork;
  }

  /** Whether the tool has done nothing through its `call` since its last turn, and has nothing under way. */
  get isStill(): boolean {
    return this.state === "running" && !this.#hasMoved && this.#underWay.step + this.#underWay.storage === 0;
  }

  /** Whether the code that runs now is within one of its steps. */
  get isInStep(): boolean {
    return runningStep.getStore()?.entry === this;
  }

  /** @throws ToolSuspended if it stops to wait. */
  run(execute: () => unknown): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#interrupt = reject;
      const settling = (settle: (outcome: unknown) => void) => (outcome: unknown) => {
        if (!this.hasStopped()) settle(outcome);
      };
      Promise.resolve(execute()).then(settling(resolve), settling(reject));
    });
  }

  end(): void {
    if (this.state === "running") this.state = "ended";
  }

  /** For the entrance of what the tool does. If the entry has stopped, that was outside any step, which is reported. */
  hasStopped(): boolean {
    if (this.state !== "stopped") return false;
    if (!this.#isLate) this.#onLateWork();
    this.#isLate = true;
    return true;
  }

  /** Keeps the entry from stopping until `work` is done. */
  async track<T>(work: () => Promise<T>, kind: "step" | "storage" = "storage"): Promise<T> {
    if (this.hasStopped()) return new Promise(() => {});
    this.#underWay[kind]++;
    try {
      return await work();
    } finally {
      this.#underWay[kind]--;
      this.moved();
    }
  }

  /** Runs the work of a step. */
  async inStep<T>(work: () => T): Promise<T> {
    const step: { entry: ToolEntry | undefined } = { entry: this };
    try {
      return await runningStep.run(step, async () => await work());
    } finally {
      step.entry = undefined;
    }
  }

  /** Settles a promise of the tool's in its turn. @param place The `seq` at which the outcome was stored, or `nextPlace`. */
  give(promise: WatchedPromise<unknown>, place: number, read: () => unknown): void {
    if (!this.waits || this.state === "ended") {
      void this.#settle({ promise, place, read });
      return;
    }
    this.#ready.push({ promise, place, read });
    this.#isSorted = false;
    this.moved();
  }

  /** The place of an outcome that is not stored yet: after all that the tool has had, and before any other. */
  nextPlace(): number {
    this.#lastPlace += PLACE_STEP;
    return this.#lastPlace;
  }

  /** The tool has done something, so it needs another look. */
  moved(): void {
    this.#hasMoved = true;
    if (!this.waits || this.#isTurning) return;
    this.#isTurning = true;
    this.#takeTurns(this.waits).catch(this.#interrupt);
  }

  async #takeTurns(waits: OpenWaits): Promise<void> {
    // A tick runs after all the microtasks only if one of them asked for it.
    await undefined;
    for (let turn = 1; this.#hasMoved && this.state !== "stopped"; turn++) {
      await new Promise((resolve) => process.nextTick(resolve));
      if (this.#ready.length === 0 || turn % TURNS_AT_ONCE === 0) await setImmediate();
      if (!this.#isSorted) this.#ready.sort((a, b) => b.place - a.place);
      this.#isSorted = true;
      // Storage must not decide a race by its speed. A step cannot be waited for, as it may need a step within it.
      const next = this.#underWay.storage === 0 ? this.#ready.pop() : undefined;
      this.#hasMoved = next !== undefined;
      if (next) await this.#settle(next);
      const pause = this.isStill && (await waits.advance());
      if (!pause || !this.isStill) continue;
      this.state = "stopped";
      this.#interrupt(new ToolSuspended(pause));
    }
    this.#isTurning = false;
  }

  async #settle({ promise, place, read }: Outcome): Promise<void> {
    this.#lastPlace = Math.max(this.#lastPlace, place);
    try {
      WatchedPromise.resolveWith(promise, await read());
    } catch (error) {
      WatchedPromise.rejectWith(promise, error);
    }
  }
}
