import { createHost } from "@keelson/host";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { Repo, unwrap } from "@keelson/session";
import { onTestFinished } from "vitest";
import { obedient, STORES, until } from "../../runtime/test/support.ts";

/** A real store that counts its writers and views, and hosts on it. */
export async function hosting(backend = "memory") {
  const store = await STORES[backend]()();
  const hosts = [];
  const self = {
    clock: fakeClock(),
    /** The id of every session that was opened for writing, and those that still are. */
    opened: [],
    open: new Set(),
    mostOpen: 0,
    /** The id of every session that was opened to be read. */
    viewed: [],
    store,
    results: [],
    errors: [],
    beforeCommit: undefined,
    /** The reads of open sessions, the rows that they gave, and how many of the reads were of one entry. */
    reads: { calls: 0, rows: 0, entries: 0 },
    beforeRead: undefined,
    repo: new Repo({
      list: (...args) => store.list(...args),
      scanIndex: (...args) => store.scanIndex(...args),
      revisions: (...args) => store.revisions(...args),
      migrate: async (...args) => store.migrate?.(...args),
      restore: (...args) => store.restore(...args),
      delete: (...args) => store.delete(...args),
      discard: (...args) => store.discard(...args),
      close: (...args) => store.close(...args),
      async open(id, mode, context) {
        const storage = countReads(await store.open(id, mode, context), self);
        if (mode === "read") {
          self.viewed.push(id);
          return storage;
        }
        self.opened.push(id);
        self.mostOpen = Math.max(self.mostOpen, self.open.add(id).size);
        const [commit, close] = [storage.commit.bind(storage), storage.close.bind(storage)];
        storage.commit = async (...args) => {
          await self.beforeCommit?.(id);
          return commit(...args);
        };
        storage.close = (...args) => close(...args).finally(() => self.open.delete(id));
        return storage;
      },
    }),
    start({ script = obedient, models = scriptedModels(script), options, ...more } = {}) {
      const host = createHost({
        repo: self.repo,
        clock: self.clock,
        agent: () => ({ models, ...options }),
        onResult: (result, sessionId) => self.results.push({ sessionId, ...result }),
        onError: (error, sessionId) => self.errors.push({ sessionId, error }),
        ...more,
      });
      hosts.push(host);
      return Object.assign(host, { models });
    },
    pending: async () => (await self.repo.list({ pending: true })).map(({ id }) => id),
    /** Waits until a timer is set for this long from now. */
    timerIn: (ms) =>
      until(() => {
        if (!self.clock.timers.includes(self.clock.now() + ms)) throw new Error(`No timer in ${ms} ms`);
      }),
    allClosed: () =>
      until(() => {
        if (self.open.size > 0) throw new Error(`Still open: ${[...self.open]}`);
      }),
  };
  onTestFinished(async () => {
    const closed = Promise.all(hosts.map((host) => host.close({ timeoutMs: 0 })));
    await self.clock.advance(0);
    await closed;
    await self.repo.close();
  });
  return self;
}

function countReads(storage, site) {
  for (const method of ["getEntry", "getValue", "scanBranch", "scanValues", "pageValues", "readList"]) {
    // The memory backend gives each writer of a session the same object.
    const read = Object.getPrototypeOf(storage)[method];
    storage[method] = async (...args) => {
      site.beforeRead?.(...args);
      const found = await read.apply(storage, args);
      site.reads.calls++;
      site.reads.rows += Array.isArray(found) ? found.length : 1;
      if (method === "getEntry") site.reads.entries++;
      return found;
    };
  }
  return storage;
}

export const send = async (host, ...args) => unwrap(await host.send(...args));

export async function snapshotOf(host, sessionId, options) {
  const watch = await host.watch(sessionId, options);
  watch.unsubscribe();
  return watch.snapshot;
}

/** Waits for a lane's first approval. */
export const approvalOf = (host, sessionId, options) =>
  until(async () => {
    const { operation } = await snapshotOf(host, sessionId, options);
    if (operation?.status !== "waiting") throw new Error("No call waits for approval");
    return operation.approvals[0];
  });
