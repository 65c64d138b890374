import assert from "node:assert/strict";
import type { Random } from "../../world/random.ts";
import { quiesce, type World } from "../../world/world.ts";
import { Disk } from "./disk.ts";
import type { Caller } from "./node-fs.ts";
import { type Call, SystemCalls, systemError } from "./system-calls.ts";

/** Longer than the backend waits for any lock. */
const PATIENCE_MS = 120_000;
const REBOOT_MS = 5000;
/** A kill cannot stop synchronous code. So each later call throws this and does nothing, and nobody hears the outcome. */
const KILLED = new Error("The process is dead.");

/** What can happen to a call. */
export type Blow = "failure" | "short write" | "kill" | "power loss";

/** Decides what happens to each call. */
export type Fate = (call: Call) => Blow | undefined;

let current: OsProcess | undefined;

/** Each event belongs to one process, and all that it sets off runs before the next. So one variable can say whose code runs. */
export const running = () => current ?? assert.fail("No process is running.");

/** A disk and the processes that use it. */
export class Machine {
  readonly disk = new Disk();
  readonly world: World;
  /** Every choice but those of `fate`. A sweep gives each of its plays the same. */
  readonly dice: Random;
  readonly processes = new Set<OsProcess>();
  fate: Fate | undefined;
  /** What has happened since this was last cleared. */
  readonly blows = new Set<Blow>();

  constructor(world: World, dice: Random) {
    this.world = world;
    this.dice = dice;
  }

  losePower() {
    this.blows.add("power loss");
    for (const process of this.processes) process.exit();
    const losses = this.disk.losePower(this.dice);
    this.world.story?.tell(["POWER LOSS", ...losses].join("\n           "));
    this.world.now += REBOOT_MS;
  }

  /** Runs until no live process has work under way. */
  async settle() {
    const { world } = this;
    const isBusy = () => [...this.processes].some(({ busyCount }) => busyCount > 0);
    for (const deadline = world.now + PATIENCE_MS; isBusy() && world.now < deadline; ) {
      const callback = world.take();
      if (!callback) break;
      callback();
      await quiesce();
    }
    world.check("every call settles", !isBusy(), "a call to the store hangs");
  }
}

/** A process as its machine sees it. */
export class OsProcess implements Caller {
  readonly machine: Machine;
  readonly name: string;
  readonly calls: SystemCalls;
  dead = false;
  /** Its tasks, and their calls on other threads. */
  busyCount = 0;
  timerCount = 0;
  /** How many of its calls were made to fail. */
  failureCount = 0;
  /** A write has stored a part, and the call for the rest is told why. */
  #owesFailure = false;

  constructor(machine: Machine, name: string) {
    this.machine = machine;
    this.name = name;
    this.calls = new SystemCalls(machine.disk, {
      now: () => machine.world.now,
      admit: (call) => this.#admit(call),
      below: (count) => machine.dice.between(0, count - 1),
      failSync: (file) => file.failSync(machine.dice),
      noteFailure: () => this.failureCount++,
    });
    machine.processes.add(this);
  }

  /** Gives a function that cancels the timer. */
  after(delayMs: number, callback: () => unknown) {
    let isSet = true;
    const clear = () => {
      if (isSet) this.timerCount--;
      isSet = false;
      cancel();
    };
    const fire = () => {
      clear();
      current = this;
      callback();
    };
    const cancel = this.machine.world.after(delayMs, fire, this);
    this.timerCount++;
    return clear;
  }

  sleep(delayMs: number = this.#lag()) {
    return new Promise<void>((resolve) => this.after(delayMs, resolve));
  }

  start(task: () => Promise<unknown>) {
    this.busyCount++;
    this.after(this.#lag(), () => task().finally(() => this.busyCount--));
  }

  async inThread<T>(work: () => T): Promise<T> {
    this.busyCount++;
    try {
      if (this.machine.dice.chance(0.3)) await this.sleep();
      return work();
    } finally {
      await this.sleep();
      this.busyCount--;
    }
  }

  kill() {
    this.machine.world.story?.tell(`KILL ${this.name}`);
    this.machine.blows.add("kill");
    this.exit();
  }

  exit() {
    this.dead = true;
    this.calls.exit();
    this.machine.processes.delete(this);
  }

  #lag() {
    return this.machine.dice.pick([0, 0, 0, 1, 1, 6]);
  }

  #admit(call: Call): number | undefined {
    if (this.dead) throw KILLED;
    const { machine } = this;
    const { name, path, effect, length = 0 } = call;
    const blow = this.#owesFailure && length > 0 ? "failure" : machine.fate?.(call);
    if (blow || effect !== "none")
      machine.world.story?.tell(
        `    ${this.name} ${name} ${path} ${length || ""} ${blow?.toUpperCase() ?? ""}`,
      );
    if (!blow) return undefined;
    machine.blows.add(blow);
    const part = length > 1 ? machine.dice.between(1, length - 1) : undefined;
    if (blow === "short write") return part;
    if (blow === "failure") {
      this.#owesFailure = !this.#owesFailure && part !== undefined && machine.dice.chance(0.6);
      if (this.#owesFailure) return part;
      if (effect === "sync") call.doPart?.();
      this.failureCount++;
      const others = name === "open" ? ["EMFILE"] : name === "fcntl" ? ["ENOLCK"] : [];
      const code = machine.dice.pick(["EIO", ...others, ...(effect === "none" ? [] : ["ENOSPC", "EDQUOT"])]);
      throw systemError(code, name, path);
    }
    if (effect === "write") call.doPart?.();
    if (blow === "kill") this.kill();
    else machine.losePower();
    throw KILLED;
  }
}
