import type { Host } from "@keelson/host";
import { StoreFailed } from "@keelson/session";
import { EXIT_AFTER_MS, Process, STORE_NAME } from "../world/process.ts";
import { Injected, never, type World } from "../world/world.ts";
import type { Life } from "./life.ts";

/** Something that the deployment owes. */
export interface Debt {
  /** It is another debt once this differs. */
  readonly what: string;
  readonly dueAt: number;
  /** How much longer than others it may take. */
  readonly slackMs?: number;
  /** How long after it was first seen it falls due. */
  readonly afterMs?: number;
  readonly life?: Life;
}

/** A process that runs a host. */
export class Node extends Process {
  /** How many of its statements to a database server have had no answer yet. */
  statementsOut = 0;
  readonly name: string;
  /** Unset until it has started. */
  host?: Host;
  /** The sessions that it has open for writing. */
  readonly openings = new Set<Opening>();
  /** What its callers wait for. Each says whether it should have come by now. */
  readonly awaited = new Set<() => Debt | undefined>();
  /** When its close began, and when that stops waiting for what is running. */
  closing?: { readonly since: number; readonly until: number };
  /** What `onError` has been given. */
  readonly reported = new WeakSet<Error>();
  /** The session in whose code it died, if it did. */
  diedIn?: Life;
  readonly #world: World;
  #onDeath: (() => void)[] = [];

  constructor(world: World) {
    super(world);
    this.#world = world;
    this.name = `node${world.serial()}`;
  }

  /** Whether a client can call it now. */
  get isUp() {
    return this.host !== undefined && !this.dead && this.pausedUntil <= this.#world.now;
  }

  /** Hears that it has crashed, or exited after its close. */
  onDeath(listener: () => void) {
    this.#onDeath.push(listener);
  }

  /** Holds back all that it waits for, as a long collection or a suspended machine does. */
  pause(delayMs: number) {
    this.#world.story?.tell(`PAUSE of ${this.name} for ${delayMs} ms`);
    const until = Math.max(this.pausedUntil, this.#world.now + delayMs);
    for (const process of [this, ...this.openings]) process.pausedUntil = until;
    this.#world.holdBackPaused();
  }

  override breakDisk() {
    this.diskBroke = true;
    return new StoreFailed(STORE_NAME, new Injected("It failed."));
  }

  /** A failure that any of its sessions may meet. */
  breakStore() {
    for (const opening of this.openings) opening.diskBroke = true;
    return this.breakDisk();
  }

  override explains(error: Error) {
    return super.explains(error) || (this.diskBroke && error instanceof StoreFailed);
  }

  override crash() {
    if (!this.dead) this.#world.story?.tell(`CRASH of ${this.name}`);
    this.#die();
    return never();
  }

  /** Closes the host, and checks that it lets go of everything. */
  async close(timeoutMs: number) {
    const world = this.#world;
    this.stopping = true;
    this.closing = { since: world.now, until: world.now + timeoutMs };
    world.story?.tell(`CLOSE of ${this.name} within ${timeoutMs} ms`);
    const debt = { what: `the close of ${this.name}`, dueAt: this.closing.until };
    await this.owing(() => debt, this.host?.close({ timeoutMs }));
    if (this.dead) return never();
    world.story?.tell(`  ${this.name} is closed`);
    const exit = (): unknown => {
      // A real pool closes only once its statements are back, so a call that waits for one is not late yet.
      if (this.calls.size > 0 && this.statementsOut > 0) return world.after(EXIT_AFTER_MS, exit, this);
      world.check("a closed host holds nothing", this.openings.size === 0, `${this.name} has a session open`);
      this.checkNothingHeld();
      return this.#die();
    };
    world.after(EXIT_AFTER_MS, exit, this);
  }

  /** Waits for something that the host owes. */
  async owing<T>(debt: () => Debt | undefined, work: T) {
    this.awaited.add(debt);
    try {
      return await work;
    } finally {
      this.awaited.delete(debt);
    }
  }

  #die() {
    for (const process of [this, ...this.openings]) process.dead = true;
    for (const listener of this.#onDeath.splice(0)) listener();
  }
}

/** Something of a session's that takes a place in `concurrency`. */
export interface Effect {
  readonly name: "a request" | "a tool" | "use" | "onResult" | "onWait";
  readonly signal?: AbortSignal;
}

/** One time that a node has a session open for writing. To the application's code, it is the process. */
export class Opening extends Process {
  readonly node: Node;
  readonly life: Life;
  override readonly clock: Process["clock"];
  /** Its requests, tools and handlers that are under way. One whose signal has fired is no longer waited for. */
  readonly effects = new Set<Effect>();
  /** How often each handler has thrown in it, and when it last did. */
  readonly refusals = new Map<Effect["name"], { readonly count: number; readonly at: number }>();
  closed = false;

  constructor(world: World, node: Node, life: Life) {
    super(world);
    this.node = node;
    this.life = life;
    this.clock = node.clock;
    this.pausedUntil = node.pausedUntil;
    // A tool may run on after its session has closed, but not after its process.
    node.onDeath(() => {
      this.dead = true;
    });
  }

  /** Whether a failure, a takeover or a delete may be stopping it, so that its host waits for nothing in it. */
  get isCutOff() {
    return this.diskBroke || this.stale || this.life.deletes.size > 0;
  }

  /** Whether it takes a place in `concurrency` for certain. */
  get isAtWork() {
    return !this.isCutOff && [...this.effects].some(({ signal }) => !signal?.aborted);
  }

  override breakDisk() {
    this.diskBroke = true;
    return this.node.breakDisk();
  }

  override failRead() {
    this.node.diskBroke = true;
    return super.failRead();
  }

  override explains(error: Error) {
    const isEnding = this.closed || this.isCutOff;
    return this.node.explains(error) || (error.name === "Closed" && isEnding);
  }

  override crash() {
    if (!this.node.dead) this.node.diedIn = this.life;
    return this.node.crash();
  }

  /** It is the host that closes a harness which has faulted. */
  override stop() {}
}
