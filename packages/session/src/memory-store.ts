import { SessionExists, SessionInUse, SessionNotFound } from "./errors.ts";
import { selectSessions, takesId } from "./listing.ts";
import { MemoryIndex } from "./memory-index.ts";
import { MemoryStorage } from "./memory-storage.ts";
import { Repo } from "./repo.ts";
import { memoryShared } from "./shared-store.ts";
import type { Store } from "./storage.ts";

/** A backend that keeps sessions in this process. They outlive `close`, so a new `Repo` can reopen them. */
export function memoryStore(): Store {
  const sessions = new Map<string, { createdAt: number; storage: MemoryStorage }>();
  const index = new MemoryIndex();
  const add = (id: string, storage: MemoryStorage) => {
    if (sessions.has(id)) throw new SessionExists(id);
    sessions.set(id, { createdAt: Date.now(), storage });
    storage.joinIndex(index, id);
  };
  const existing = (id: string) => {
    const session = sessions.get(id);
    if (!session) throw new SessionNotFound(id);
    return session.storage;
  };
  const unlocked = (id: string) => {
    const storage = existing(id);
    if (storage.locked) throw new SessionInUse(id);
    return storage;
  };
  const remove = (id: string) => {
    unlocked(id);
    index.deleteSession(id);
    return sessions.delete(id);
  };

  return {
    async open(id, mode) {
      if (mode === "read") return existing(id).copy();
      if (mode === "createNew" || (mode === "create" && !sessions.has(id))) add(id, new MemoryStorage());
      const storage = unlocked(id);
      storage.locked = true;
      return storage;
    },
    async restore(id, records) {
      if (sessions.has(id)) throw new SessionExists(id);
      const storage = new MemoryStorage();
      for await (const record of records) storage.restore(record);
      add(id, storage);
    },
    async list(query) {
      const named = [...sessions].filter(([id]) => takesId(query, id));
      const infos = named.map(([id, { createdAt, storage }]) => ({
        id,
        createdAt,
        ...storage.standing,
        activeAt: storage.activeAt ?? createdAt,
      }));
      return selectSessions(infos, query);
    },
    scanIndex: async (query) => index.scan(query),
    revisions: async (ids) => ids.map((id) => sessions.get(id)?.storage.lastSeq),
    async migrate() {},
    delete: async (id) => void remove(id),
    deleteMany: (work) => work(async (id, revision) => unlocked(id).lastSeq === revision && remove(id)),
    async discard(id, lastSeq) {
      if (unlocked(id).lastSeq === lastSeq) sessions.delete(id);
    },
    shared: memoryShared(),
    async close() {},
  };
}

/** A repo that keeps its sessions in this process, for tests and throwaway work. */
export function memoryRepo(): Repo {
  return new Repo(memoryStore());
}
