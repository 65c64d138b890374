import fs from "node:fs";
import { dirname } from "node:path";
import { setImmediate } from "node:timers/promises";
import { value } from "@keelson/session";
import { sqliteRepo } from "@keelson/storage-sqlite";
import Database from "better-sqlite3";
import { afterEach, expect, test, vi } from "vitest";
import { openRepo, place } from "./setup.ts";

afterEach(() => vi.restoreAllMocks());

/** Has each flush seem to take this long, on whichever thread. Gives the threads of the flushes from now on. */
function diskThatTakes(ms: () => number) {
  const threads: string[] = [];
  let now = 0;
  const flushOn = (thread: string) => {
    threads.push(thread);
    now += ms();
  };
  vi.spyOn(performance, "now").mockImplementation(() => now);
  vi.spyOn(fs, "fdatasyncSync").mockImplementation(() => flushOn("main"));
  vi.spyOn(fs, "fdatasync").mockImplementation((_, done) => {
    flushOn("other");
    done(null);
  });
  return threads;
}

test("opening for writing, committing, importing and deleting each sync the log; reading does not", async () => {
  const { directory, path } = place();
  const repo = await openRepo(path);
  diskThatTakes(() => 5);
  const [flush, open] = [vi.mocked(fs.fdatasync), vi.spyOn(fs.promises, "open")];
  const session = await repo.create({ id: "s" });
  expect(open).toHaveBeenCalledWith(directory, "r");
  expect(flush).toHaveBeenCalledTimes(1);
  for (const [call, flushes] of [
    [() => session.setValue(value("a"), 1), 1],
    [async () => (await repo.open("s", { readOnly: true })).close(), 0],
    [() => session.close(), 0],
    [() => repo.open("s"), 1],
    [() => repo.import("copy", repo.export("s")), 1],
    [() => repo.delete("copy"), 2],
  ]) {
    flush.mockClear();
    await call();
    const inodes = flush.mock.calls.map(([descriptor]) => fs.fstatSync(descriptor).ino);
    expect(inodes).toEqual(Array(flushes).fill(fs.statSync(`${path}-wal`).ino));
  }
});

test("sessions share a flush, but never one that began before their commit", async () => {
  const repo = await openRepo(place().path);
  const [first, ...others] = await Promise.all(Array.from({ length: 20 }, () => repo.create()));
  const flushes = [];
  vi.spyOn(fs, "fdatasync").mockImplementation((_, done) => flushes.push(done));
  const early = first.setValue(value("a"), 1);
  while (flushes.length === 0) await setImmediate();
  const done = vi.fn();
  const late = others.map((session) => session.setValue(value("a"), 1).then(done));
  while (others.some(({ lastSeq }) => lastSeq === 0)) await setImmediate();
  flushes[0](null);
  await early;
  await setImmediate();
  expect(done).not.toHaveBeenCalled();
  flushes[1](null);
  await Promise.all(late);
  expect(flushes).toHaveLength(2);
});

test("after a failed flush, no session of the store is told that it is safe", async () => {
  const { path } = place();
  const repo = await sqliteRepo(path);
  const sessions = [await repo.create({ id: "a" }), await repo.create({ id: "b" })];
  const failure = Object.assign(new Error("EIO: i/o error"), { syscall: "fdatasync" });
  const flush = vi.spyOn(fs, "fdatasync").mockImplementationOnce((_, done) => done(failure));
  const refusal = { name: "StoreFailed", cause: failure };
  for (const session of sessions)
    await expect(session.setValue(value("a"), 1)).rejects.toMatchObject(refusal);
  await expect(repo.create({ id: "c" })).rejects.toMatchObject(refusal);
  await repo.close();
  expect(flush).toHaveBeenCalledTimes(1);
  await (await openRepo(path)).open("c", { create: true });
});

test("a failed flush has the log written again, since the system may have dropped any of it", async () => {
  const { path } = place();
  const repo = await sqliteRepo(path);
  const [session] = [await repo.create(), await repo.create()];
  const failure = Object.assign(new Error("EIO: i/o error"), { syscall: "fdatasync" });
  const flush = vi.spyOn(fs, "fdatasync").mockImplementationOnce((_, done) => done(failure));
  const writes = vi.spyOn(fs, "writeSync");
  await expect(session.setValue(value("a"), 1)).rejects.toMatchObject({ cause: failure });
  const [descriptor, bytes, , length, position] = writes.mock.calls[0];
  expect([descriptor, position]).toEqual([flush.mock.calls[0][0], 0]);
  expect(bytes.subarray(0, length).equals(fs.readFileSync(`${path}-wal`))).toBe(true);
  await repo.close();
});

test("no other connection can add to the log, or empty it, while it is written again", async () => {
  const { path } = place();
  const repo = await sqliteRepo(path);
  const [session] = [await repo.create({ id: "s" }), await repo.create()];
  const other = new Database(path, { timeout: 0 });
  vi.spyOn(fs, "fdatasync").mockImplementationOnce((_, done) => done(new Error("EIO: i/o error")));
  const { writeSync } = fs;
  const isShutOut = [];
  vi.spyOn(fs, "writeSync").mockImplementationOnce((...parameters) => {
    isShutOut.push(other.pragma("wal_checkpoint(TRUNCATE)")[0].busy === 1);
    try {
      other.exec("BEGIN IMMEDIATE; ROLLBACK");
    } catch (error) {
      isShutOut.push(error.code === "SQLITE_BUSY");
    }
    return writeSync(...parameters);
  });
  await expect(session.setValue(value("a"), 1)).rejects.toThrow("EIO");
  expect(isShutOut).toEqual([true, true]);
  other.close();
  await repo.close();
  expect(await (await (await openRepo(path)).open("s")).getValue(value("a"))).toBe(1);
});

test.each(["EACCES", "EPERM"])(
  "a directory above the store that refuses with %s fails no sync",
  async (code) => {
    const { directory, path } = place();
    const repo = await openRepo(path);
    const { open } = fs.promises;
    const refusal = Object.assign(new Error(code), { code, syscall: "open" });
    const opens = vi
      .spyOn(fs.promises, "open")
      .mockImplementation((name, flags) =>
        name === directory ? open(name, flags) : Promise.reject(refusal),
      );
    await repo.create();
    expect(opens).toHaveBeenCalledWith(dirname(directory), "r");
  },
);

test("a sync of a view flushes the log, since its writer may not have", async () => {
  const repo = await openRepo(place().path);
  await repo.create({ id: "s" });
  const view = await repo.open("s", { readOnly: true });
  const threads = diskThatTakes(() => 5);
  await view.sync();
  expect(threads).toHaveLength(1);
});

test("only a lone session on a disk that has just been quick flushes on the main thread", async () => {
  const repo = await openRepo(place().path);
  const times = [0.2, 0.2, 30, 30, 0.2, 0.2, 0.2, 0.2];
  const threads = diskThatTakes(() => times.shift());
  const session = await repo.create();
  for (let count = 0; count < 5; count++) await session.setValue(value("a"), count);
  await repo.create();
  await session.setValue(value("a"), 0);
  expect(threads).toEqual(["other", "main", "main", "other", "other", "main", "other", "other"]);
});

test("a flush that fails on the main thread is as final", async () => {
  const repo = await sqliteRepo(place().path);
  diskThatTakes(() => 0);
  const session = await repo.create();
  const failure = Object.assign(new Error("EIO: i/o error"), { syscall: "fdatasync" });
  vi.mocked(fs.fdatasyncSync).mockImplementationOnce(() => {
    throw failure;
  });
  const refusal = { name: "StoreFailed", cause: failure };
  await expect(session.setValue(value("a"), 1)).rejects.toMatchObject(refusal);
  await expect(repo.create()).rejects.toMatchObject(refusal);
  await repo.close();
});

test('durability: "process" does not flush', async () => {
  const threads = diskThatTakes(() => 0);
  const repo = await openRepo(place().path, { durability: "process" });
  await (await repo.create()).setValue(value("a"), 1);
  await repo.close();
  expect(threads).toEqual([]);
});
