import { join } from "node:path";
import { createHost, jsonlStore, memoryStore, messageText, Repo, sqliteStore, unwrap } from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { onTestFinished, vi } from "vitest";
import { tempDir } from "../support.ts";

export const until = (check) => vi.waitFor(check, { timeout: 20_000, interval: 2 });

/** The text of a request's last message. */
export const lastText = (request) => messageText(request.messages.at(-1));

/** A model that calls the tools named in a user's message ("call a b"), and else repeats what it was last told. */
export function obedient(request) {
  const text = lastText(request);
  if (request.messages.at(-1).role !== "user" || !text.startsWith("call ")) return `re: ${text}`;
  const names = text.split(" ").slice(1);
  return { toolCalls: names.map((name) => ({ name, args: { task: `call ${name}_tool` } })) };
}

/** A real store that counts its writers, and hosts on it. */
export async function hosting(backend = "memory") {
  const directory = backend === "memory" ? "" : tempDir();
  const store = await {
    memory: memoryStore,
    sqlite: () => sqliteStore(join(directory, "store.db")),
    jsonl: () => jsonlStore(directory),
  }[backend]();
  const hosts = [];
  const self = {
    clock: fakeClock(),
    /** The id of every session that was opened for writing, and those that still are. */
    opened: [],
    open: new Set(),
    mostOpen: 0,
    results: [],
    errors: [],
    beforeCommit: undefined,
    repo: new Repo({
      list: (...args) => store.list(...args),
      delete: (...args) => store.delete(...args),
      close: (...args) => store.close(...args),
      async open(id, mode, context) {
        const storage = await store.open(id, mode, context);
        if (mode === "read") return storage;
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

export const send = async (host, ...args) => unwrap(await host.send(...args));

export const answerText = async (receipt) => messageText((await receipt.answer()).finalMessage);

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
