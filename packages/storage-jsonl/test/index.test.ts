import * as fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";
import { indexRow, write } from "@keelson/session";
import { jsonlRepo } from "@keelson/storage-jsonl";
import { tryLock } from "fs-native-extensions";
import { expect, onTestFinished, test, vi } from "vitest";
import { commitUnsynced, linesOf, newStore, pendingFlag, scratchDirectory, startChild } from "./support.ts";

const logOf = (directory) => join(directory, ".writers", "index");
const rowsOf = async (repo) => (await repo.scanIndex()).map(({ key, sessionId }) => `${key} ${sessionId}`);

async function another(directory) {
  const repo = await jsonlRepo(directory, { durability: "process" });
  onTestFinished(() => repo.close());
  return repo;
}

async function addRow(repo, id, key) {
  const session = await repo.open(id, { create: true });
  await session.commit([write.set(indexRow(key), 1), write.set(pendingFlag, 1)]);
  await session.close();
}

/** The session files that are opened from now on. */
function watchOpens() {
  const spy = vi.spyOn(fs.promises, "open");
  syncBuiltinESMExports();
  onTestFinished(() => {
    spy.mockRestore();
    syncBuiltinESMExports();
  });
  return () => spy.mock.calls.map(([path]) => path).filter((path) => path.endsWith(".jsonl"));
}

test.each([
  ["before its commit is written", "killBeforeCommit", ["old s"]],
  ["as soon as its commit is written", "killAfterCommit", ["new s"]],
])(
  "a writer that is killed %s leaves the index true, for a reader that lives on too",
  async (_, scenario, rows) => {
    const { repo, directory } = await newStore();
    await addRow(repo, "s", "old");
    // With the clock held, no look at every file comes to the rescue.
    vi.useFakeTimers({ toFake: ["performance"] });
    onTestFinished(() => vi.useRealTimers());
    expect(await rowsOf(repo)).toEqual(["old s"]);
    expect((await startChild(scenario, directory).closed)[1]).toBe("SIGKILL");
    expect(await rowsOf(repo)).toEqual(rows);
    expect(await rowsOf(await another(directory))).toEqual(rows);
  },
);

test("a scan and a commit wait for a commit that another process has announced", async () => {
  const { repo, directory } = await newStore();
  const session = await repo.create({ id: "s" });
  await addRow(repo, "t", "a");
  const lock = fs.openSync(`${logOf(directory)}.lock`, "r+");
  expect(tryLock(lock)).toBe(true);
  const done = [];
  const calls = [repo.scanIndex(), session.setValue(indexRow("b"), 1)].map((call) =>
    call.then(() => done.push(1)),
  );
  await addOthers(repo);
  expect(done).toEqual([]);
  fs.closeSync(lock);
  await Promise.all(calls);
  expect(await rowsOf(repo)).toEqual(["a t", "b s"]);
});

/** Commits that change no row need no lock. */
async function addOthers(repo) {
  const other = await repo.create({ id: "other" });
  for (let count = 0; count < 20; count++) await other.setValue(pendingFlag, count);
}

test("a scan opens no session that was closed or imported, and a stale one only once", async () => {
  const { repo, directory } = await newStore();
  await addRow(repo, "s", "a");
  await repo.import("imported", repo.export("s"));
  fs.copyFileSync(join(directory, "s.jsonl"), join(directory, "copied.jsonl"));
  const opened = watchOpens();
  for (const _ of [1, 2])
    expect(await rowsOf(await another(directory))).toEqual(["a copied", "a imported", "a s"]);
  expect(opened()).toEqual([join(directory, "copied.jsonl")]);
});

test.each([
  ["is lost", (log) => fs.rmSync(log)],
  ["loses its end to a power cut", (log, earlier) => fs.writeFileSync(log, earlier)],
  ["is torn", (log) => fs.truncateSync(log, fs.statSync(log).size - 9)],
  ["has zeros", (log) => fs.writeFileSync(log, Buffer.alloc(fs.statSync(log).size))],
  ["is edited", (log) => fs.writeFileSync(log, fs.readFileSync(log, "utf8").replace('"b"', '"x"'))],
])("the rows are right after the log %s", async (_, harm) => {
  const { repo, directory } = await newStore();
  await addRow(repo, "s", "a");
  const earlier = fs.readFileSync(logOf(directory));
  await addRow(repo, "s", "b");
  harm(logOf(directory), earlier);
  const reader = await another(directory);
  expect(await rowsOf(reader)).toEqual(["a s", "b s"]);
  await addRow(repo, "t", "c");
  expect(await rowsOf(reader)).toEqual(["a s", "b s", "c t"]);
});

test("a row comes back when power loss takes the commit that removed it, though a scan had seen that commit", async () => {
  const { repo, directory, file } = await newStore();
  await addRow(repo, "s", "a");
  const syncedBytes = fs.statSync(file).size;
  await commitUnsynced(await repo.open("s"), [write.delete(indexRow("a"))]);
  fs.utimesSync(file, 1, 1);
  expect(await rowsOf(await another(directory))).toEqual([]);

  // The disk kept the log, and the file's size and time, but not its last block.
  const afterwards = scratchDirectory();
  fs.cpSync(directory, afterwards, { recursive: true });
  fs.writeFileSync(join(afterwards, "s.jsonl"), fs.readFileSync(file).fill(0, syncedBytes));
  fs.utimesSync(join(afterwards, "s.jsonl"), 1, 1);
  expect(await rowsOf(await another(afterwards))).toEqual(["a s"]);
});

test("files that are copied in, restored or removed by hand show within ten minutes", async () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => vi.useRealTimers());
  const { repo, directory, file } = await newStore();
  await addRow(repo, "s", "a");
  const backup = fs.readFileSync(file);
  await addRow(repo, "s", "b");
  await addRow(repo, "gone", "c");
  expect(await rowsOf(repo)).toEqual(["a s", "b s", "c gone"]);
  fs.copyFileSync(file, join(directory, "copy.jsonl"));
  fs.writeFileSync(file, backup);
  fs.rmSync(join(directory, "gone.jsonl"));
  vi.advanceTimersByTime(600_000);
  expect(await rowsOf(repo)).toEqual(["a copy", "a s", "b copy"]);
});

test("a damaged session is due, so that its fault gets reported, and hides no other", async () => {
  const { repo, directory, file } = await newStore();
  await addRow(repo, "s", "a");
  fs.writeFileSync(join(directory, "bad.jsonl"), linesOf(file).with(1, "rubbish\n").join(""));
  fs.writeFileSync(join(directory, "Not ours.jsonl"), "{}\n");
  expect(await rowsOf(repo)).toEqual(["a s", "due/0000000000000000/unreadable bad"]);
  await repo.delete("bad");
  expect(await rowsOf(repo)).toEqual(["a s"]);
});

test("the log stays small, and a reader follows it through its rewrites", async () => {
  const { repo, directory } = await newStore({ durability: "process" });
  const reader = await another(directory);
  await addRow(repo, "first", "kept");
  for (let round = 0; round < 30; round++) {
    const session = await repo.open("s", { create: true });
    const writes = [
      write.delete(indexRow(`${round - 1}`)),
      write.set(indexRow(`${round}`), "x".repeat(200_000)),
    ];
    await commitUnsynced(session, writes);
    if (round % 2) expect(await rowsOf(reader)).toEqual([`${round} s`, "kept first"]);
    await session.close();
    expect(fs.statSync(logOf(directory)).size).toBeLessThan(1_500_000);
  }
  const opened = watchOpens();
  expect(await rowsOf(await another(directory))).toEqual(["29 s", "kept first"]);
  expect(opened()).toEqual([]);
});

test("the event loop turns while the log is rewritten, and a commit that comes meanwhile is not lost", async () => {
  const { repo, directory } = await newStore({ durability: "process" });
  const reader = await another(directory);
  await addRow(repo, "first", "kept");
  const [one, other] = [await repo.create({ id: "one" }), await reader.create({ id: "other" })];
  expect(await rowsOf(reader)).toEqual(["kept first"]);
  fs.appendFileSync(logOf(directory), "a spoiled line\n".repeat(200_000));
  const rewriting = commitUnsynced(one, [write.set(indexRow("a"), 1)]);
  while (one.lastSeq === 0) await new Promise((resolve) => setImmediate(resolve));
  expect(fs.statSync(logOf(directory)).size).toBeGreaterThan(3_000_000);
  await Promise.all([rewriting, commitUnsynced(other, [write.set(indexRow("b"), 1)])]);
  expect(fs.statSync(logOf(directory)).size).toBeLessThan(1000);
  for (const scanner of [repo, reader])
    expect(await rowsOf(scanner)).toEqual(["a one", "b other", "kept first"]);
});

test("a delete leaves neither the rows nor the id of its session in any file", async () => {
  const { repo, directory } = await newStore();
  await addRow(repo, "secret-id", "secret-key");
  await addRow(repo, "s", "a");
  fs.copyFileSync(logOf(directory), `${logOf(directory)}.draft`);
  const traces = () =>
    fs.readdirSync(directory, { recursive: true }).filter((name) => {
      const path = join(directory, name);
      return (
        name.includes("secret") || (fs.statSync(path).isFile() && fs.readFileSync(path).includes("secret"))
      );
    });
  expect(traces()).toContain(join(".writers", "index"));
  await repo.delete("secret-id");
  expect(await rowsOf(repo)).toEqual(["a s"]);
  expect(traces()).toEqual([]);
});

test("a delete needs no room on the disk", async () => {
  const { repo, directory } = await newStore();
  await addRow(repo, "s", "secret-key");
  await addRow(repo, "other", "a");
  expect(await rowsOf(repo)).toEqual(["a other", "secret-key s"]);
  expect((await startChild("remove", directory, "ulimit -f 0").closed)[0]).toBe(0);
  expect(await rowsOf(repo)).toEqual(["a other"]);
  expect(fs.readFileSync(logOf(directory), "utf8")).not.toContain("secret");
});

test.runIf(process.geteuid?.() === 0)(
  "what root makes beside the sessions belongs to the store's owner",
  async () => {
    const { repo, directory } = await newStore();
    fs.chownSync(directory, 1234, 1234);
    await addRow(repo, "s", "a");
    await repo.delete("s");
    const names = fs.readdirSync(directory, { recursive: true });
    expect(names).toContain(join(".writers", "index"));
    expect(new Set(names.map((name) => fs.statSync(join(directory, name)).uid))).toEqual(new Set([1234]));
  },
);
