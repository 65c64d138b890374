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

const runningStep = new AsyncLocalStorage<{ entry: Entry | undefined }>();

/** One pass through a tool's `execute`, up to its result or until it stops to wait. */
export class Entry {
  /** Set once the call has a wait. Until then, nothing is ordered and the entry cannot stop. */
  waits: OpenWaits | undefined;
  /** It leaves `running` before the outcome is put on the line, so that nothing from the tool can land after that. */
  state: "running" | "stopped" | "ended" = "running";
  readonly #onLateWork: () => void;
  /** The outcomes that the tool has asked for and not been given. */
  readonly #ready: { readonly seq: number; readonly give: () => Promise<void> }[] = [];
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
    const step: { entry: Entry | undefined } = { entry: this };
    try {
      return await runningStep.run(step, async () => await work());
    } finally {
      step.entry = undefined;
    }
  }

  /** Gives the tool an outcome in its turn. @param seq When the outcome was stored. */
  inOrder<T>(seq: number, read: () => Promise<T>): Promise<T> {
    if (!this.waits || this.state === "ended") return read();
    return new Promise((resolve, reject) => {
      this.#ready.push({ seq, give: () => read().then(resolve, reject) });
      this.#isSorted = false;
      this.moved();
    });
  }

  /** The tool has done something, so it needs another look. */
  moved(): void {
    this.#hasMoved = true;
    if (!this.waits || this.#isTurning) return;
    this.#isTurning = true;
    this.#takeTurns(this.waits).catch(this.#interrupt);
  }

  async #takeTurns(waits: OpenWaits): Promise<void> {
    while (this.#hasMoved && this.state !== "stopped") {
      await afterMicrotasks();
      if (this.#ready.length === 0) await setImmediate();
      if (!this.#isSorted) this.#ready.sort((a, b) => b.seq - a.seq);
      this.#isSorted = true;
      // Storage must not decide a race by its speed. A step cannot be waited for, as it may need a step within it.
      const next = this.#underWay.storage === 0 ? this.#ready.pop() : undefined;
      this.#hasMoved = next !== undefined;
      await next?.give();
      const pause = this.isStill && (await waits.advance());
      if (!pause || !this.isStill) continue;
      this.state = "stopped";
      this.#interrupt(new ToolSuspended(pause));
    }
    this.#isTurning = false;
  }
}

/** Cheaper than a turn of the event loop, which an entry that goes through many outcomes would take for each. */
async function afterMicrotasks(): Promise<void> {
  // A tick runs after the microtasks only if one of them asked for it.
  await undefined;
  await new Promise((resolve) => process.nextTick(resolve));
}
