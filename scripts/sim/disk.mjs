import { BACKGROUND_CONTEXT, memoryStore, Session } from "@keelson/session";
import { Records } from "./records.mjs";
import { never } from "./world.mjs";

const ID = "simulated";
const READS = ["getEntry", "scanBranch", "scanEntries", "getValue", "scanValues", "readList", "readUsage"];

/** A disk that is slow, fails, and with its power loses some of the commits that were not synced. */
export class Disk {
  /** The writes of each commit. */
  log = [];
  /** How many of them survive power loss. */
  synced = 0;
  records = new Records();
  #world;
  #onCommit;
  #store;
  #storage;

  constructor(world, onCommit) {
    this.#world = world;
    this.#onCommit = onCommit;
  }

  /** Whether this input, or the last write to this address, is stored and synced. */
  isDurable(name) {
    return this.records.commitOf.get(name) <= this.synced;
  }

  losePower() {
    const kept = this.#world.between(this.synced, this.log.length);
    this.#world.story?.tell(`POWER LOSS keeps ${kept} of ${this.log.length} commits`);
    if (kept === this.log.length) return;
    this.#world.count("faults", "power loss that drops commits");
    this.log.length = kept;
    this.#store = undefined;
  }

  /** An unchanging view, with no delay and no fault. */
  async view() {
    return new Session(ID, await this.#store.open(ID, "read", BACKGROUND_CONTEXT), true, () => {});
  }

  /** Opens the session for a process. As on every backend, that syncs. */
  async open(owner) {
    if (!this.#store) await this.#replay();
    this.synced = this.log.length;
    const storage = this.#storage;
    const slow = {
      get lastSeq() {
        return storage.lastSeq;
      },
      commit: (writes) => this.#commit(owner, writes),
      sync: () => this.#sync(owner),
      close: async () => {},
    };
    for (const read of READS) {
      slow[read] = (...args) =>
        owner.lag("read")?.then(() => storage[read](...args)) ?? storage[read](...args);
    }
    return new Session(ID, slow, false, () => {});
  }

  async #replay() {
    this.#store = memoryStore();
    this.#storage = await this.#store.open(ID, "create", BACKGROUND_CONTEXT);
    this.records = new Records();
    for (const [index, writes] of this.log.entries()) {
      await this.#storage.commit(writes);
      this.records.apply(writes, index + 1);
    }
  }

  async #commit(owner, writes) {
    const world = this.#world;
    await owner.lag("commit");
    if (owner.dead) return never();
    // Ids sort by their time and then by chance. With no two commits in one millisecond, chance decides nothing.
    world.now++;
    if (world.fault("crash before a commit", 0.008)) return owner.crash();
    if (world.fault("failed commit, not stored", 0.003)) throw owner.breakDisk();
    const stored = this.#storage.commit(writes);
    this.#onCommit(writes, this.records.apply(writes, this.log.push(writes)), owner);
    await stored;
    if (world.fault("crash after a commit", 0.008)) return owner.crash();
    if (world.fault("failed commit, stored", 0.003)) throw owner.breakDisk();
  }

  async #sync(owner) {
    const covered = this.log.length;
    await owner.lag("sync");
    if (owner.dead) return never();
    if (this.#world.fault("crash in a sync", 0.01)) return owner.crash();
    if (this.#world.fault("failed sync", 0.008)) throw owner.breakDisk();
    this.synced = Math.max(this.synced, covered);
  }
}
