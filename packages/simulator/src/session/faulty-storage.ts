import type { Replacement, Storage, Write } from "@keelson/session";
import type { Process } from "../world/process.ts";
import { never, type World } from "../world/world.ts";

/** What is stored, which a write changes at once. */
interface Medium {
  readonly storage: Storage;
  readonly log: readonly unknown[];
  synced: number;
  commit(writes: readonly Write[], owner: Process): Promise<void>;
  replace(records: readonly Replacement[]): Promise<void>;
}

/** A disk as one writer has it: it is slow, it fails, and the process dies in the middle of a call. */
export function faultyStorage(world: World, disk: Medium, owner: Process, onClose = () => {}): Storage {
  const { storage } = disk;
  const slowly =
    <Args extends unknown[], Value>(read: (...args: Args) => Promise<Value>) =>
    (...args: Args) => {
      const answer = () =>
        world.fault("failed read", 0.01) ? Promise.reject(owner.failRead()) : read.apply(storage, args);
      return owner.lag("read")?.then(answer) ?? answer();
    };

  async function write(store: () => Promise<void>): Promise<void> {
    await owner.lag("commit");
    if (owner.dead) return never();
    // Ids sort by their time and then by chance. With no two commits in one millisecond, chance decides nothing.
    world.now++;
    if (world.fault("crash before a commit", 0.008)) return owner.crash();
    if (world.fault("failed commit, not stored", 0.003)) throw owner.breakDisk();
    await store();
    if (world.fault("crash after a commit", 0.008)) return owner.crash();
    if (world.fault("failed commit, stored", 0.003)) throw owner.breakDisk();
  }

  async function sync(): Promise<void> {
    const covered = disk.log.length;
    await owner.lag("sync");
    if (owner.dead) return never();
    if (world.fault("crash in a sync", 0.01)) return owner.crash();
    if (world.fault("failed sync", 0.008)) throw owner.breakDisk();
    disk.synced = Math.max(disk.synced, covered);
  }

  return {
    get lastSeq() {
      return storage.lastSeq;
    },
    commit: (writes) => write(() => disk.commit(writes, owner)),
    replace: (records) => write(() => disk.replace(records)),
    sync,
    getEntry: slowly(storage.getEntry),
    scanBranch: slowly(storage.scanBranch),
    scanEntries: slowly(storage.scanEntries),
    getValue: slowly(storage.getValue),
    scanValues: slowly(storage.scanValues),
    readList: slowly(storage.readList),
    readUsage: slowly(storage.readUsage),
    dump: (context) => storage.dump(context),
    close: async () => owner.lag("close")?.then(onClose) ?? onClose(),
  };
}
