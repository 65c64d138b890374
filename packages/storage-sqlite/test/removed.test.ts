import * as fs from "node:fs";
import { join } from "node:path";
import { value } from "@keelson/session";
import { checkSqliteFile, sqliteRepo } from "@keelson/storage-sqlite";
import { describe, expect, test } from "vitest";
import { openRepo, place } from "./setup.ts";

const NOTE = value<string>("note");
const LOST = {
  name: "StoreFailed",
  message: expect.stringMatching(/replaced while the store was open.*Close/),
};
const onLinux = test.runIf(process.platform === "linux");

/** A store with two open sessions, and a backup from before they were written to. */
async function storeInUse(durability = "power") {
  const { directory } = place();
  const folder = join(directory, "store");
  const [path, backup] = [join(folder, "agent.db"), join(directory, "backup.db")];
  const earlier = await sqliteRepo(path);
  await (await earlier.create({ id: "idle" })).setValue(NOTE, "backed up");
  await earlier.close();
  fs.copyFileSync(path, backup);
  // A copy in the same tick of the file system's clock would leave the time as it is.
  fs.utimesSync(path, 1, 1);
  const repo = await openRepo(path, { durability });
  const [session, quiet] = [await repo.create({ id: "s" }), await repo.create({ id: "quiet" })];
  await session.setValue(NOTE, "acknowledged");
  return { folder, path, backup, repo, session, quiet };
}

const noteOf = async (path, id) => (await (await openRepo(path)).open(id)).getValue(NOTE);

describe.each(["power", "process"])("with durability %s, nothing is acknowledged after", (durability) => {
  onLinux.each([
    ["the folder is deleted", ({ folder }) => fs.rmSync(folder, { recursive: true })],
    ["the folder is renamed", ({ folder }) => fs.renameSync(folder, `${folder}.old`)],
    ["the database is deleted", ({ path }) => fs.rmSync(path)],
    ["the log is deleted", ({ path }) => fs.rmSync(`${path}-wal`)],
    ["the log's index is deleted", ({ path }) => fs.rmSync(`${path}-shm`)],
    ["the lock file is deleted", ({ path }) => fs.rmSync(`${path}-lock`)],
    ["a backup is moved over it", ({ path, backup }) => fs.renameSync(backup, path)],
    ["a backup is copied over it", ({ path, backup }) => fs.copyFileSync(backup, path)],
  ])("%s", async (_, harm) => {
    const store = await storeInUse(durability);
    const { folder, repo, session, quiet } = store;
    harm(store);
    const names = () => fs.existsSync(folder) && fs.readdirSync(folder);
    const left = names();
    for (const call of [
      () => quiet.sync(),
      () => session.setValue(NOTE, "lost"),
      () => repo.open("idle"),
      () => repo.open("idle", { readOnly: true }),
      () => repo.create(),
      () => repo.import("copy", []),
      () => repo.fork("idle"),
      () => repo.delete("idle"),
      () => repo.list(),
    ]) {
      await expect(call()).rejects.toMatchObject(LOST);
    }
    expect(names()).toEqual(left);
  });
});

onLinux("a copy over the database is noticed after another repo's checkpoint too", async () => {
  const { path, backup, session } = await storeInUse();
  const other = await sqliteRepo(path);
  await (await other.create()).setValue(NOTE, "x".repeat(9_000_000));
  await other.close();
  fs.copyFileSync(backup, path);
  await expect(session.sync()).rejects.toMatchObject(LOST);
});

onLinux("a copy of all the files, put back with their times, is noticed", async () => {
  const { folder, path, session } = await storeInUse();
  const saved = fs.readdirSync(folder).map((name) => [name, fs.readFileSync(join(folder, name))]);
  await session.setValue(NOTE, "later");
  for (const [name, bytes] of saved) fs.writeFileSync(join(folder, name), bytes);
  fs.utimesSync(path, 1, 1);
  await expect(session.sync()).rejects.toMatchObject(LOST);
});

onLinux("the log is never applied to a backup that was copied over its database", async () => {
  const { path, backup, repo } = await storeInUse();
  fs.copyFileSync(backup, path);
  await expect(sqliteRepo(path)).rejects.toMatchObject(LOST);
  await repo.close();
  await expect(sqliteRepo(path)).rejects.toThrow("delete agent.db-wal and agent.db-shm");
  expect(fs.readFileSync(path).equals(fs.readFileSync(backup))).toBe(true);
  for (const end of ["-wal", "-shm"]) fs.rmSync(path + end);
  expect(await noteOf(path, "idle")).toBe("backed up");
});

onLinux("a database that is moved aside for a backup gets its log, and the backup does not", async () => {
  const { path, backup, repo } = await storeInUse();
  fs.renameSync(path, `${path}.old`);
  fs.renameSync(backup, path);
  await expect(sqliteRepo(path)).rejects.toMatchObject(LOST);
  await repo.close();
  expect(await noteOf(`${path}.old`, "s")).toBe("acknowledged");
  expect(await (await openRepo(path)).list()).toMatchObject([{ id: "idle" }]);
  expect(await checkSqliteFile(path)).toEqual([]);
});

onLinux("nobody joins a store whose log was deleted, and its close saves what the log held", async () => {
  const { path, repo } = await storeInUse();
  fs.rmSync(`${path}-wal`);
  await expect(sqliteRepo(path)).rejects.toMatchObject(LOST);
  await repo.close();
  expect(await noteOf(path, "s")).toBe("acknowledged");
});

test("if the lock file is deleted and a second writer gets in, the first stops", async () => {
  const { path, session } = await storeInUse();
  fs.rmSync(`${path}-lock`);
  const second = await (await openRepo(path)).open("s");
  await expect(session.setValue(NOTE, "first")).rejects.toMatchObject(LOST);
  await second.setValue(NOTE, "second");
  expect(await second.getValue(NOTE)).toBe("second");
});
