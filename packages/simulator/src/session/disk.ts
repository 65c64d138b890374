import {
  BACKGROUND_CONTEXT,
  type Replacement,
  Session,
  type SessionInfo,
  type Storage,
  type Write,
} from "@keelson/session";
import type { Process } from "../world/process.ts";
import type { World } from "../world/world.ts";
import { faultyStorage } from "./faulty-storage.ts";
import { type Applied, Records } from "./records.ts";
import { Volume } from "./volume.ts";

export type OnCommit = (writes: readonly Write[], applied: Applied, owner: Process) => void;
type Logged = { readonly writes: readonly Write[] } | { readonly replacements: readonly Replacement[] };

/** What is stored of one session. With its power it loses some of the commits that were not synced. */
export class Disk {
  readonly id: string;
  readonly volume: Volume;
  /** Each commit and redaction. */
  log: Logged[] = [];
  /** How many of them survive power loss. */
  synced = 0;
  records = new Records();
  /** The session, with no delay and no fault. It is there once `load` has resolved. Write through `commit`. */
  storage!: Required<Omit<Storage, "confirm" | "erase">>;
  #world: World;
  #onCommit: OnCommit;
  #loaded?: Promise<void>;

  constructor(world: World, onCommit: OnCommit, id = "simulated", volume = new Volume()) {
    this.#world = world;
    this.#onCommit = onCommit;
    this.id = id;
    this.volume = volume;
  }

  /** Whether this input, or the last write to this address, is stored and synced. */
  isDurable(name: string) {
    return (this.records.commitOf.get(name) ?? Number.POSITIVE_INFINITY) <= this.synced;
  }

  /** Makes the session, unless it is there. */
  load() {
    this.#loaded ??= this.#replay();
    return this.#loaded;
  }

  /** Stores a commit at once, and has it checked. */
  commit(writes: readonly Write[], owner: Process) {
    const stored = this.storage.commit(writes, BACKGROUND_CONTEXT);
    this.#onCommit(writes, this.records.apply(writes, this.log.push({ writes })), owner);
    return stored;
  }

  /** Stores a redaction at once. */
  replace(replacements: readonly Replacement[]) {
    this.#world.story?.tell(`redaction of ${replacements.length} records`);
    this.log.push({ replacements });
    this.records.replace(replacements);
    return this.storage.replace(replacements, BACKGROUND_CONTEXT);
  }

  async losePower() {
    const kept = this.#world.between(this.synced, this.log.length);
    this.#world.story?.tell(`POWER LOSS keeps ${kept} of ${this.log.length} commits of ${this.id}`);
    if (kept === this.log.length) return;
    this.#world.count("faults", "power loss that drops commits");
    this.volume.forgetCounts();
    await this.truncate(kept);
  }

  /** Takes back all but the first commits. */
  truncate(kept: number) {
    this.log.length = kept;
    this.erase();
    return this.load();
  }

  /** Takes the session out of its volume. */
  erase() {
    this.#loaded = undefined;
    // In memory, both are done by the time that they return.
    void this.storage.close(BACKGROUND_CONTEXT);
    void this.volume.memory.delete(this.id, BACKGROUND_CONTEXT);
  }

  /** An unchanging view, with no delay and no fault. */
  async view() {
    const storage = await this.volume.memory.open(this.id, "read", BACKGROUND_CONTEXT);
    return new Session(this.id, storage, true, () => {}, this.volume.shared);
  }

  /** What a listing says of the session. */
  async listed() {
    const infos = await this.volume.memory.list({}, BACKGROUND_CONTEXT);
    return infos.find(({ id }) => id === this.id) as SessionInfo;
  }

  /** Opens the session for a process. As on every backend, that syncs. */
  async open(owner: Process) {
    await this.load();
    this.synced = this.log.length;
    return new Session(this.id, faultyStorage(this.#world, this, owner), false, () => {}, this.volume.shared);
  }

  async #replay() {
    const storage = (await this.volume.memory.open(this.id, "create", BACKGROUND_CONTEXT)) as Disk["storage"];
    const records = new Records();
    for (const [index, logged] of this.log.entries()) {
      if ("writes" in logged) {
        void storage.commit(logged.writes, BACKGROUND_CONTEXT);
        records.apply(logged.writes, index + 1);
      } else {
        void storage.replace(logged.replacements, BACKGROUND_CONTEXT);
        records.replace(logged.replacements);
      }
    }
    this.storage = storage;
    this.records = records;
  }
}
