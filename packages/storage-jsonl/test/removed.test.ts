import * as fs from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { newStore, note, scratchDirectory } from "./support.ts";

const LOST = { name: "StoreFailed", message: expect.stringMatching(/removed or replaced.*Close the repo/) };
const remove = (path) => fs.rmSync(path, { recursive: true });
const contentOf = (file) => fs.existsSync(file) && fs.readFileSync(file, "utf8");

/** A store with session "s" open, and a backup of that from before its last commit. */
async function storeInUse(durability) {
  const store = await newStore({ durability });
  await (await store.repo.create({ id: "idle" })).close();
  const session = await store.repo.create({ id: "s" });
  const backup = join(scratchDirectory(), "backup");
  fs.copyFileSync(store.file, backup);
  await session.setValue(note, "acknowledged");
  return { ...store, session, backup };
}

describe.each(["power", "process"])("with durability %s", (durability) => {
  test.each([
    ["deleted", ({ directory }) => remove(directory)],
    ["renamed", ({ directory, backup }) => fs.renameSync(directory, `${backup}.old`)],
    [
      "made again",
      ({ directory }) => {
        remove(directory);
        fs.mkdirSync(directory);
      },
    ],
  ])("a store whose directory is %s acknowledges nothing", async (_, harm) => {
    const store = await storeInUse(durability);
    const { directory, repo, session } = store;
    harm(store);
    const names = () => fs.existsSync(directory) && fs.readdirSync(directory);
    const left = names();
    for (const call of [
      () => repo.create(),
      () => session.setValue(note, "lost"),
      () => repo.open("idle", { create: true }),
      () => repo.import("copy", []),
      () => repo.fork("idle"),
      () => repo.delete("idle"),
      () => repo.list(),
    ]) {
      await expect(call()).rejects.toMatchObject(LOST);
    }
    expect(names()).toEqual(left);
  });

  describe.each([
    ["a commit", (session) => session.setValue(note, "lost")],
    ["a sync of nothing new", (session) => session.sync()],
  ])("%s is refused, and the session is not opened again,", (_, call) => {
    test.each([
      ["its file is deleted", ({ file }) => remove(file)],
      ["a backup is moved over it", ({ file, backup }) => fs.renameSync(backup, file)],
      ["a backup is copied over it", ({ file, backup }) => fs.copyFileSync(backup, file)],
      ["its lock is deleted", ({ directory }) => remove(join(directory, ".writers"))],
    ])("after %s", async (_, harm) => {
      const store = await storeInUse(durability);
      const { file, repo, session } = store;
      harm(store);
      const left = contentOf(file);
      await expect(call(session)).rejects.toMatchObject(LOST);
      await session.close();
      await expect(repo.open("s", { create: true })).rejects.toMatchObject(LOST);
      expect(contentOf(file)).toBe(left);
      await (await repo.open("idle")).setValue(note, "goes on");
    });
  });
});

test("the rewrite at close does not bring a deleted file back", async () => {
  const { file, session } = await storeInUse("power");
  await session.setValue(note, "x".repeat(10_000));
  await session.deleteValue(note);
  remove(file);
  await session.close();
  expect(fs.existsSync(file)).toBe(false);
});

test("a delete leaves no text in tails, nor in the draft of a fork that was killed", async () => {
  const { directory, file, repo, session } = await storeInUse("power");
  await session.close();
  fs.appendFileSync(file, '{"n":9,"acknowledged');
  await (await repo.open("s")).close();
  fs.copyFileSync(file, join(directory, "fork.draft"));
  expect(fs.readdirSync(directory)).toContain("s.tails");
  await repo.delete("s");
  expect(fs.readdirSync(directory).sort()).toEqual([".locks", ".writers", "idle.jsonl"]);
});

test("a delete that clears another session's draft is not taken for that session's writer", async () => {
  const { repo, directory } = await newStore();
  for (let round = 0; round < 10; round++) {
    for (const id of ["a", "b"]) await (await repo.open(id, { create: true })).close();
    fs.writeFileSync(join(directory, "b.draft"), "Left by a crash");
    await Promise.all([repo.delete("a"), repo.delete("b")]);
    expect(fs.readdirSync(directory)).toEqual([".locks", ".writers"]);
  }
});
