import { type Context, SessionInUse, SessionNotFound, type SharedStore, type Store } from "@keelson/session";
import { faultyStorage } from "../session/faulty-storage.ts";
import { never } from "../world/world.ts";
import type { Node } from "./node.ts";
import type { Site } from "./site.ts";

const STALL_MS = 400;
/** Where scans stay slow, a host spaces them out to take a twentieth of the time. */
const REST_AFTER_STALLS_MS = 20 * 2 * STALL_MS;

/** A store on one machine, as one of its processes has it. Its calls are slow and fail, and its locks die with their holder. */
export function localStore(site: Site, node: Node): Store {
  const { world, volume } = site;
  const { memory } = volume;

  /** Long enough for a scan, a poll or the deadline of a close to come meanwhile. */
  function stall() {
    if (!world.fault("store stalls", 0.01)) return undefined;
    site.excuse(REST_AFTER_STALLS_MS);
    return node.sleep(STALL_MS);
  }

  /** Time passes before a call takes effect, and again before its reply comes. */
  async function slowly<T>(work: () => T | Promise<T>): Promise<T> {
    await (stall() ?? node.lag("store"));
    if (node.dead) return never();
    const value = await work();
    await (stall() ?? node.lag("store"));
    return node.dead ? never() : value;
  }

  /** What a failed call would have found waits for the next scan. */
  function failure() {
    site.excuse(site.deployment.pollMs);
    return node.breakDisk();
  }

  const read = <T>(work: () => Promise<T>) =>
    slowly(() => (world.fault("failed scan or view", 0.03) ? Promise.reject(failure()) : work()));

  function unlocked(id: string) {
    const life = site.life(id);
    if (life.state !== "stored") throw new SessionNotFound(id);
    if (site.holders.has(life)) throw new SessionInUse(id);
    return life;
  }

  async function openToWrite(id: string, creates: boolean) {
    if (world.fault("failed open", 0.015)) throw node.breakDisk();
    if (creates && site.life(id).state === "unmade") void site.create(id);
    const { disk } = unlocked(id);
    const opening = site.hold(id, node);
    await disk.load();
    disk.synced = disk.log.length;
    const storage = faultyStorage(world, disk, opening, () => node.dead || site.release(opening));
    const { sync } = storage;
    storage.sync = (context) => stall()?.then(() => sync(context)) ?? sync(context);
    return storage;
  }

  async function openToRead(id: string, context: Context) {
    const { disk } = site.life(id);
    const shown = disk.log.length;
    const confirm = () =>
      read(async () => {
        disk.synced = Math.max(disk.synced, shown);
      });
    return Object.assign(await memory.open(id, "read", context), { confirm });
  }

  const counting = <T>(work: () => Promise<T>) =>
    slowly(() =>
      world.fault("failed count of a quota", 0.015) ? Promise.reject(node.breakStore()) : work(),
    );
  const shared: SharedStore = {
    read: (keys, context) => counting(() => volume.shared.read(keys, context)),
    swap: (swap, context) => counting(() => volume.shared.swap(swap, context)),
    scan: (prefix, context) => volume.shared.scan(prefix, context),
  };

  return {
    shared,
    open: (id, mode, context) =>
      mode === "read" ? read(() => openToRead(id, context)) : slowly(() => openToWrite(id, mode !== "write")),
    scanIndex(query, context) {
      const askedAt = world.now;
      const rows = read(() => memory.scanIndex(query, context));
      const note = () => (site.hasStaleScan ||= world.now - askedAt >= STALL_MS);
      rows.then(note, () => {});
      return rows;
    },
    revisions: (ids, context) => read(async () => (await memory.revisions?.(ids, context)) ?? []),
    list: (query, context) => read(() => memory.list(query, context)),
    delete: (id) =>
      slowly(() => {
        unlocked(id);
        if (world.fault("failed delete", 0.15)) throw failure();
        site.erase(id);
      }),
    discard: (id, lastSeq) =>
      slowly(() => {
        const { disk } = unlocked(id);
        if (disk.storage.lastSeq !== lastSeq) return;
        world.check("only an empty session is discarded", disk.records.all("lane").size === 0, id);
        site.erase(id);
      }),
    restore: () => Promise.reject(new Error("No host imports a session.")),
    migrate: async () => {},
    close: async () => {},
  };
}
