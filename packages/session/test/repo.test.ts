import { setImmediate } from "node:timers/promises";
import {
  indexRow,
  memoryRepo,
  memoryStore,
  PENDING_NAMESPACE,
  Repo,
  value,
  withAbortSignal,
  write,
} from "@keelson/session";
import { expect, test } from "vitest";
import { gate, override, withStorage } from "./wrap.ts";

const item = (seq, change = {}) => ({ type: "append", namespace: "app", key: "", value: 1, seq, ...change });

test("a session's default id is alphanumeric", async () => {
  expect((await memoryRepo().create()).id).toMatch(/^[0-9A-Za-z]{21}$/);
});

test.each([
  (repo) => repo.open(""),
  (repo) => repo.create({ id: 7 }),
  (repo) => repo.open("s", { create: true, readOnly: true }),
  (repo) => repo.list({ limit: Number.NaN }),
  (repo) => repo.list({ cursor: null }),
  (repo) => repo.import("s", [null]),
  (repo) => repo.import("s", [item(2), item(1)]),
  (repo) => repo.import("s", [item(0)]),
  (repo) => repo.import("s", [item(1, { type: "delete" })]),
  (repo) => repo.import("s", [item(1, { value: () => {} })]),
  (repo) => repo.import("s", [item(1, { value: 1n })]),
])("bad input is refused and makes nothing: %s", async (call) => {
  const repo = memoryRepo();
  await expect(call(repo)).rejects.toMatchObject({ name: "InvalidInput" });
  expect(await repo.list()).toEqual([]);
});

test("close waits for an open that is under way, and closes that session too", async () => {
  const [store, held] = [memoryStore(), gate()];
  const repo = new Repo(override(store, { open: (...args) => held.promise.then(() => store.open(...args)) }));
  const opening = repo.create({ id: "s" });
  const closing = repo.close();
  await expect(repo.list()).rejects.toMatchObject({ name: "Closed" });
  await setImmediate();
  held.resolve();
  await closing;
  await expect((await opening).getValue(value("app"))).rejects.toMatchObject({ name: "Closed" });
  expect((await new Repo(store).open("s")).id).toBe("s");
});

test("close reports a session that failed to close, after closing the rest", async () => {
  const closed = [];
  const failing = withStorage(() => ({
    async close() {
      if (closed.push("session") === 1) throw new Error("stuck");
    },
  }));
  const repo = new Repo(override(failing, { close: async () => closed.push("store") }));
  await Promise.all([repo.create(), repo.create()]);
  await expect(repo.close()).rejects.toThrow("stuck");
  expect(closed).toEqual(["session", "session", "store"]);
});

test("a Context stops an import or an export between two records", async () => {
  const repo = memoryRepo();
  const importing = new AbortController();
  function* records() {
    yield item(1);
    importing.abort("stop");
    yield item(2);
  }
  await expect(repo.import("s", records(), withAbortSignal(importing.signal))).rejects.toBe("stop");
  await repo.import("s", [item(1), item(2)]);

  const exporting = new AbortController();
  const stream = repo.export("s", withAbortSignal(exporting.signal));
  expect((await stream.next()).value).toEqual(item(1));
  exporting.abort("stop");
  await expect(stream.next()).rejects.toBe("stop");
});

test("a backend without a migration of its own gets the due rows of what 0.1.0 left pending", async () => {
  const store = memoryStore();
  const opened = [];
  const repo = new Repo(
    override(store, { migrate: undefined, open: (id, mode) => opened.push(id) && store.open(id, mode) }),
  );
  const pending = write.set(value(PENDING_NAMESPACE, "lane/main"), "run");
  const old = Array.from({ length: 1100 }, (_, index) => `old-${1000 + index}`);
  const sessions = [
    ...old.map((id) => [id, pending]),
    ["waiting", pending, write.set(indexRow("wait/x"), 1)],
    ["idle"],
  ];
  for (const [id, ...writes] of sessions) {
    const session = await repo.create({ id });
    await session.commit(writes);
    await session.close();
  }
  // A writer that comes first adds rows of its own, after which the session would pass for migrated.
  const early = await repo.open(old[0]);
  await early.setValue(indexRow("wait/y"), 1);
  await early.close();
  opened.length = 0;
  await repo.migrate();
  await repo.migrate();
  expect(opened).toEqual(["idle", ...old.slice(1), "idle"]);
  const key = "due/0000000000000000/lane/main";
  expect(await repo.scanIndex({ prefix: "due/" })).toEqual(
    old.map((sessionId) => ({ sessionId, key, value: 0 })),
  );
});

test("a backend of 0.1.0 still keeps sessions, and is told what it lacks", async () => {
  const repo = new Repo(
    override(memoryStore(), { scanIndex: undefined, migrate: undefined, revisions: undefined }),
  );
  await (await repo.create({ id: "s" })).setValue(value("app"), 1);
  expect(await repo.revisions(["missing", "s"])).toEqual([undefined, 1]);
  for (const call of [() => repo.scanIndex(), () => repo.migrate()])
    await expect(call()).rejects.toThrow("has no scanIndex");
});

test.each([
  { after: "a" },
  { order: "newestFirst" },
  { limit: -1 },
  { before: 5 },
  { cursor: "a" },
  { cursor: null },
])("an index scan refuses %o", async (query) => {
  await expect(new Repo(memoryStore()).scanIndex(query)).rejects.toMatchObject({
    name: "InvalidInput",
    message: expect.stringContaining(Object.keys(query)[0]),
  });
});
