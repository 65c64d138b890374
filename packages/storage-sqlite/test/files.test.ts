import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { BACKGROUND_CONTEXT, Session, value } from "@keelson/session";
import { checkSqliteFile, sqliteRepo } from "@keelson/storage-sqlite";
import Database from "better-sqlite3";
import { expect, onTestFinished, test, vi } from "vitest";
import { filesIn, openRepo, place, withSql } from "./setup.ts";

const modeOf = (path) => (fs.statSync(path).mode & 0o777).toString(8);
const makeStore = async (path) => (await sqliteRepo(path)).close();

test("importing the package loads no addon", () => {
  const script = `
    const addons = () => process.report.getReport().sharedObjects.filter((name) => name.endsWith(".node")).length;
    const { sqliteRepo } = await import("@keelson/storage-sqlite");
    const before = addons();
    await sqliteRepo(process.argv[1]);
    console.log(JSON.stringify([before, addons()]));`;
  const args = ["--input-type=module", "-e", script, place().path];
  expect(JSON.parse(execFileSync(process.execPath, args, { encoding: "utf8" }))).toEqual([0, 2]);
});

test("new directories and files are private, and sessions add no files", async () => {
  const { directory } = place();
  const repo = await openRepo(join(directory, "a", "b", "agent.db"));
  for (let count = 0; count < 20; count++) await repo.create();
  const names = fs.readdirSync(directory, { recursive: true }).sort();
  expect(names.map((name) => `${name} ${modeOf(join(directory, name))}`)).toEqual([
    "a 700",
    "a/b 700",
    ...["", "-lock", "-shm", "-wal"].map((suffix) => `a/b/agent.db${suffix} 600`),
  ]);
});

test("an empty file becomes a private store", async () => {
  const { path } = place();
  fs.writeFileSync(path, "", { mode: 0o644 });
  await (await openRepo(path)).create();
  expect([modeOf(path), modeOf(`${path}-wal`)]).toEqual(["600", "600"]);
});

test("with create: false, a missing store is refused and nothing is made", async () => {
  const { directory } = place();
  const path = join(directory, "a", "agent.db");
  const refusal = { name: "StoreNotFound", message: expect.stringContaining(path) };
  await expect(sqliteRepo(path, { create: false })).rejects.toMatchObject(refusal);
  await expect(checkSqliteFile(path)).rejects.toMatchObject(refusal);
  expect(fs.readdirSync(directory)).toEqual([]);
});

test("reading, listing and checking change no byte", async () => {
  const { directory, path } = place();
  const writer = await sqliteRepo(path);
  await (await writer.create({ id: "s" })).setValue(value("a"), 1);
  await writer.close();
  const before = filesIn(directory);
  const repo = await sqliteRepo(path, { create: false });
  expect(await repo.list()).toHaveLength(1);
  expect(await (await repo.open("s", { readOnly: true })).getValue(value("a"))).toBe(1);
  await repo.close();
  await checkSqliteFile(path);
  expect(filesIn(directory)).toEqual(before);
});

test.each([
  ["text", "InvalidInput", (path) => fs.writeFileSync(path, "Dear diary\n".repeat(100))],
  ["one byte", "InvalidInput", (path) => fs.writeFileSync(path, "\n")],
  [
    "another program's database",
    "InvalidInput",
    (path) => withSql(path, (sql) => sql.exec("CREATE TABLE t (a)")),
  ],
  [
    "another program's database in WAL mode",
    "InvalidInput",
    (path) => withSql(path, (sql) => sql.exec("PRAGMA journal_mode = WAL; CREATE TABLE sessions (a)")),
  ],
  [
    "a newer format",
    "FormatTooNew",
    (path) => makeStore(path).then(() => withSql(path, (sql) => sql.pragma("user_version = 3"))),
  ],
  [
    "a store that was cut short",
    "StoreCorrupt",
    (path) => makeStore(path).then(() => fs.truncateSync(path, 5000)),
  ],
])("%s is refused as %s, untouched", async (_, name, make) => {
  const { directory, path } = place();
  await make(path);
  const before = filesIn(directory);
  await expect(sqliteRepo(path)).rejects.toMatchObject({ name, message: expect.stringContaining(path) });
  expect(filesIn(directory)).toEqual(before);
});

test("a newer format that is still in a crashed writer's log is refused, and the log stays", async () => {
  const [live, crashed] = [place(), place()];
  await makeStore(live.path);
  withSql(live.path, (sql) => {
    sql.pragma("user_version = 3");
    for (const suffix of ["", "-wal"]) fs.copyFileSync(live.path + suffix, crashed.path + suffix);
  });
  const before = filesIn(crashed.directory);
  await expect(sqliteRepo(crashed.path)).rejects.toMatchObject({ name: "FormatTooNew" });
  expect(filesIn(crashed.directory)).toMatchObject(before);
});

test("bad paths and options are refused, and make nothing", async () => {
  const { directory, path } = place();
  for (const args of [
    [""],
    [undefined],
    [":memory:"],
    [directory],
    [`${path} `],
    [`${path}\0`],
    [path, { durability: "off" }],
  ]) {
    await expect(sqliteRepo(...args)).rejects.toMatchObject({ name: "InvalidInput" });
  }
  expect(fs.readdirSync(directory)).toEqual([]);
});

test("links to a store share its locks, even one that was made before the store", async () => {
  const { directory, path } = place();
  fs.symlinkSync("agent.db", join(directory, "link.db"));
  fs.symlinkSync(directory, join(directory, "linked"));
  await (await openRepo(join(directory, "link.db"))).create({ id: "s" });
  for (const alias of [path, join(directory, "linked", "link.db")]) {
    await expect((await openRepo(alias)).open("s")).rejects.toMatchObject({ name: "SessionInUse" });
  }
  expect(modeOf(path)).toBe("600");
});

test("where only whole files can be locked, each session has a lock of its own", async () => {
  const repo = await openRepo(place().path);
  const platform = vi.spyOn(process, "platform", "get").mockReturnValue("darwin");
  onTestFinished(() => platform.mockRestore());
  const [first] = [await repo.create({ id: "a" }), await repo.create({ id: "b" })];
  await expect(repo.open("a")).rejects.toMatchObject({ name: "SessionInUse" });
  await first.close();
  await repo.open("a");
});

test("a commit waits for another program's transaction without stopping the event loop", async () => {
  const { path } = place();
  const repo = await openRepo(path);
  const session = await repo.create({ id: "s" });
  const other = new Database(path).exec("BEGIN IMMEDIATE");
  const committing = session.setValue(value("a"), 1);
  await setTimeout(5);
  expect(await session.getValue(value("a"))).toBeUndefined();
  await expect(repo.open("s")).rejects.toMatchObject({ name: "SessionInUse" });
  other.close();
  await committing;
  expect(await session.getValue(value("a"))).toBe(1);
});

test("a view takes over the connection of a closed one, but not its snapshot or its export", async () => {
  const { directory, path } = place();
  const repo = await sqliteRepo(path);
  const session = await repo.create({ id: "s" });
  await session.setValue(value("a"), 1);
  const first = await repo.open("s", { readOnly: true });
  const records = Session.dump(first, BACKGROUND_CONTEXT)[Symbol.asyncIterator]();
  expect(await first.getValue(value("a"))).toBe(1);
  await first.close();
  await session.setValue(value("a"), 2);

  const prepare = vi.spyOn(Database.prototype, "prepare");
  onTestFinished(() => prepare.mockRestore());
  const second = await repo.open("s", { readOnly: true });
  await session.setValue(value("a"), 3);
  expect(await second.getValue(value("a"))).toBe(2);
  expect(prepare).not.toHaveBeenCalled();
  await expect(records.next()).rejects.toMatchObject({ name: "Closed" });
  await second.close();
  await repo.close();
  expect(fs.readdirSync(directory).sort()).toEqual(["agent.db", "agent.db-lock"]);
});

test("closing the repo under an export fails that export, and does not end it early", async () => {
  const repo = await openRepo(place().path);
  await repo.import(
    "s",
    [1, 2].map((seq) => ({ type: "append", namespace: "a", key: "", value: seq, seq })),
  );
  const records = repo.export("s");
  await records.next();
  await repo.close();
  await expect(records.next()).rejects.toMatchObject({ name: "Closed" });
});
