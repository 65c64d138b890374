import {
  BACKGROUND_CONTEXT,
  memoryStore,
  Session,
  type SessionInfo,
  type Storage,
  type Write,
} from "@keelson/session";
import type { Process } from "../world/process.ts";
import { never, type World } from "../world/world.ts";
import { type Applied, Records } from "./records.ts";

const ID = "simulated";

type OnCommit = (writes: readonly Write[], applied: Applied, owner: Process) => void;

/** A disk that is slow, fails, and with its power loses some of the commits that were not synced. */
export class Disk {
  /** The writes of each commit. */
  log: (readonly Write[])[] = [];
  /** How many of them survive power loss. */
  synced = 0;
  records = new Records();
  /** When the requests were made that the shared values count. Power loss takes those values. */
  requestTimes: number[] = [];
  #world: World;
  #onCommit: OnCommit;
  #store = memoryStore();
  /** Unset until the log has been played into the store. */
  #storage?: Storage;

  constructor(world: World, onCommit: OnCommit) {
    this.#world = world;
    this.#onCommit = onCommit;
  }

  /** Whether this input, or the last write to this address, is stored and synced. */
  isDurable(name: string) {
    return (this.records.commitOf.get(name) ?? Number.POSITIVE_INFINITY) <= this.synced;
  }

  losePower() {
    const kept = this.#world.between(this.synced, this.log.length);
    this.#world.story?.tell(`POWER LOSS keeps ${kept} of ${this.log.length} commits`);
    if (kept === this.log.length) return;
    this.#world.count("faults", "power loss that drops commits");
    this.log.length = kept;
    this.#storage = undefined;
  }

  /** An unchanging view, with no delay and no fault. */
  async view() {
    const storage = await this.#store.open(ID, "read", BACKGROUND_CONTEXT);
    return new Session(ID, storage, true, () => {}, this.#store.shared);
  }

  /** What a listing says of the session. */
  async listed() {
    const [info] = await this.#store.list({}, BACKGROUND_CONTEXT);
    return info as SessionInfo;
  }

  /** Opens the session for a process. As on every backend, that syncs. */
  async open(owner: Process) {
    const storage = this.#storage ?? (await this.#replay());
    this.synced = this.log.length;
    const slowly =
      <Args extends unknown[], Value>(read: (...args: Args) => Promise<Value>) =>
      (...args: Args) =>
        owner.lag("read")?.then(() => read.apply(storage, args)) ?? read.apply(storage, args);
    const slow: Storage = {
      get lastSeq() {
        return storage.lastSeq;
      },
      commit: (writes) => this.#commit(owner, storage, writes),
      sync: () => this.#sync(owner),
      getEntry: slowly(storage.getEntry),
      scanBranch: slowly(storage.scanBranch),
      scanEntries: slowly(storage.scanEntries),
      getValue: slowly(storage.getValue),
      scanValues: slowly(storage.scanValues),
      readList: slowly(storage.readList),
      readUsage: slowly(storage.readUsage),
      dump: (context) => storage.dump(context),
      close: async () => {},
    };
    return new Session(ID, slow, false, () => {}, this.#store.shared);
  }

  async #replay() {
    this.#store = memoryStore();
    this.requestTimes = [];
    const storage = await this.#store.open(ID, "create", BACKGROUND_CONTEXT);
    this.#storage = storage;
    this.records = new Records();
    for (const [index, writes] of this.log.entries()) {
      await storage.commit(writes, BACKGROUND_CONTEXT);
      this.records.apply(writes, index + 1);
    }
    return storage;
  }

  async #commit(owner: Process, storage: Storage, writes: readonly Write[]): Promise<void> {
    const world = this.#world;
    await owner.lag("commit");
    if (owner.dead) return never();
    // Ids sort by their time and then by chance. With no two commits in one millisecond, chance decides nothing.
    world.now++;
    if (world.fault("crash before a commit", 0.008)) return owner.crash();
    if (world.fault("failed commit, not stored", 0.003)) throw owner.breakDisk();
    const stored = storage.commit(writes, BACKGROUND_CONTEXT);
    this.#onCommit(writes, this.records.apply(writes, this.log.push(writes)), owner);
    await stored;
    if (world.fault("crash after a commit", 0.008)) return owner.crash();
    if (world.fault("failed commit, stored", 0.003)) throw owner.breakDisk();
  }

  async #sync(owner: Process): Promise<void> {
    const covered = this.log.length;
    await owner.lag("sync");
    if (owner.dead) return never();
    if (this.#world.fault("crash in a sync", 0.01)) return owner.crash();
    if (this.#world.fault("failed sync", 0.008)) throw owner.breakDisk();
    this.synced = Math.max(this.synced, covered);
  }
}
