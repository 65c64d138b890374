// What a failed call, or a power loss in the middle of one, leaves behind. The simulator's kind `files` looks for more.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { dirname, join } from "node:path";
import { BACKGROUND_CONTEXT, indexRow, Session, write } from "@keelson/session";
import { jsonlRepo } from "@keelson/storage-jsonl";
import { afterEach, expect, test, vi } from "vitest";
import { commitUnsynced, entry, entryIds, linesOf, newStore, scratchDirectory } from "./support.ts";

const EIO = Object.assign(new Error("EIO: i/o error"), { code: "EIO", syscall: "any" });

afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
  syncBuiltinESMExports();
});

function spyOn(object, method) {
  const spy = vi.spyOn(object, method);
  syncBuiltinESMExports();
  return spy;
}

function fail(): never {
  throw EIO;
}

async function fileHandles() {
  const handle = await fs.promises.open(import.meta.filename);
  await handle.close();
  return Object.getPrototypeOf(handle);
}

const textOf = (directory) =>
  fs
    .readdirSync(directory, { recursive: true, withFileTypes: true })
    .map((item) => item.name + (item.isFile() ? fs.readFileSync(join(item.parentPath, item.name)) : ""))
    .join();

test.each([
  ["a commit", false],
  ["the line that closed it", true],
])("a session outlives power loss after a failed sync has dropped %s", async (_, wasClosed) => {
  const { repo, file } = await newStore();
  const first = await repo.create({ id: "s" });
  await first.commit([entry(1)]);
  await commitUnsynced(first, [entry(2)]);
  if (wasClosed) await first.close();
  spyOn(fs, "fdatasyncSync").mockImplementationOnce(fail);
  spyOn(await fileHandles(), "datasync").mockRejectedValueOnce(EIO);
  await expect(wasClosed ? repo.open("s") : first.close()).rejects.toMatchObject({ cause: EIO });
  vi.restoreAllMocks();

  // The last line is in the page cache alone, and stays so unless it is written again.
  const end = fs.statSync(file).size;
  const start = end - Buffer.byteLength(linesOf(file).at(-1));
  const writes = spyOn(fs, "writeSync");
  const second = await repo.open("s");
  await second.commit([entry(3)]);
  await second.commit([entry(4)]);
  await second.close();
  const cached = fs.readFileSync(file);
  const stored = Buffer.from(cached).fill(0, start, end);
  for (const [, , , length, position] of writes.mock.calls)
    cached.copy(stored, position, position, position + length);
  fs.writeFileSync(file, stored);
  expect(await entryIds(await repo.open("s"))).toEqual(["e1", "e2", "e3", "e4"]);
});

test("a commit does not vouch for the line that closed its file until that is synced again", async () => {
  const { repo, file } = await newStore();
  await repo.import("s", [{ ...entry(1), seq: 1 }]);
  await commitUnsynced(await repo.open("s"), [entry(2)]);
  const [closing, commit] = linesOf(file).slice(-2);
  expect(JSON.parse(commit).synced).toBe(JSON.parse(closing).n - 1);
});

test("a sync of a view flushes the commits that their writer has not, and the file's name", async () => {
  const { repo } = await newStore();
  await commitUnsynced(await repo.create({ id: "s" }), [entry(1)]);
  const view = await repo.open("s", { readOnly: true });
  const handles = await fileHandles();
  const [ofFile, ofDirectory] = [spyOn(handles, "datasync"), spyOn(handles, "sync")];
  await view.sync();
  expect([ofFile.mock.calls.length, ofDirectory.mock.calls.length]).toEqual([1, 1]);
});

test("the names that lead to a store are synced before its first write, whoever made them", async () => {
  const top = scratchDirectory();
  const directory = join(top, "data", "store");
  fs.mkdirSync(directory, { recursive: true });
  const repo = await jsonlRepo(directory);
  const opens = spyOn(fs.promises, "open");
  await repo.migrate();
  await repo.close();
  expect(opens.mock.calls.slice(0, 3).map(([path]) => path)).toEqual([directory, dirname(directory), top]);
});

test.each([
  ["EACCES", { status: "fulfilled" }],
  ["EPERM", { status: "fulfilled" }],
  ["EIO", { reason: { name: "StoreFailed" } }],
])("a directory above the store that answers %s makes a first write %j", async (code, outcome) => {
  const { repo, directory } = await newStore();
  const { open } = fs.promises;
  const error = Object.assign(new Error(code), { code, syscall: "open", path: dirname(directory) });
  const opens = spyOn(fs.promises, "open").mockImplementation((path, ...rest) =>
    path === error.path ? Promise.reject(error) : open(path, ...rest),
  );
  expect(await Promise.allSettled([repo.create()])).toMatchObject([outcome]);
  expect(opens).toHaveBeenCalledWith(error.path, "r");
});

test("a delete that is repeated erases what power loss left of the first", async () => {
  const { repo, directory, file } = await newStore();
  await repo.import("s", [{ ...write.set(indexRow("secret-row"), 1), seq: 1 }]);
  fs.writeFileSync(join(directory, "s.tails"), "secret-tail");
  fs.rmSync(file);
  await expect(repo.delete("s")).rejects.toMatchObject({ name: "SessionNotFound" });
  expect(textOf(directory)).not.toContain("secret");
});

test.each([
  ["a hole over its start", (log) => log.replaceAll('{"name"', "\0".repeat(7))],
  ["an end within its name", (log) => log.slice(0, log.indexOf("secret") + "secret".length)],
])("a delete erases a line of the log that has %s", async (_, tear) => {
  const { repo, directory } = await newStore();
  await repo.import("secret-id", [{ ...write.set(indexRow("row"), 1), seq: 1 }]);
  const log = join(directory, ".writers", "index");
  fs.writeFileSync(log, tear(fs.readFileSync(log, "utf8")));
  await repo.delete("secret-id");
  expect(textOf(directory)).not.toContain("secret");
});

test("a read that fails once spoils one scan of the index, and not the next", async () => {
  const { repo, directory } = await newStore();
  await repo.import("s", [{ ...write.set(indexRow("row"), 1), seq: 1 }]);
  fs.rmSync(join(directory, ".writers", "index"));
  // With the clock held, no look at every file comes to the rescue.
  vi.useFakeTimers({ toFake: ["performance"] });
  spyOn(fs, "readSync").mockImplementationOnce(fail);
  expect(await repo.scanIndex()).toEqual([]);
  expect(await repo.scanIndex()).toEqual([{ sessionId: "s", key: "row", value: 1 }]);
});

test("a rewrite whose directory fails to sync is not taken for somebody else's file", async () => {
  const { repo } = await newStore();
  const session = await repo.create({ id: "s" });
  await session.commit([entry(1)]);
  spyOn(await fileHandles(), "sync")
    .mockResolvedValueOnce(undefined)
    .mockRejectedValueOnce(EIO);
  await expect(Session.replace(session, [], BACKGROUND_CONTEXT)).rejects.toMatchObject({ cause: EIO });
  await session.close();
  expect(await entryIds(await repo.open("s"))).toEqual(["e1"]);
});

test("a store that fails to open keeps no descriptor", async () => {
  const directory = scratchDirectory();
  await (await jsonlRepo(directory)).close();
  const [stats, closes] = [spyOn(fs, "fstatSync").mockImplementationOnce(fail), spyOn(fs, "closeSync")];
  await expect(jsonlRepo(directory)).rejects.toMatchObject({ cause: EIO });
  expect(closes).toHaveBeenCalledWith(stats.mock.calls[0][0]);
});
