import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { tryLock } from "fs-native-extensions";
import { expect, test } from "vitest";
import { linesOf, newStore, note } from "./support.ts";

const SAMPLE = new URL("../../keelson/test/formats/samples/0.1.0/jsonl/+sample.jsonl", import.meta.url);

/** What 0.1.0 does before it opens, makes, imports or deletes a session. Gives the descriptor that holds the lock. */
function lockAsOldWriter(directory, name) {
  fs.mkdirSync(join(directory, ".locks"), { recursive: true });
  const fd = fs.openSync(join(directory, ".locks", name), "a+");
  expect(tryLock(fd)).toBe(true);
  return fd;
}

test("a process of 0.1.0 that is still alive holds the migration off while it writes, and then can write nothing", async () => {
  const { repo, directory, file } = await newStore();
  fs.copyFileSync(SAMPLE, file);
  fs.closeSync(lockAsOldWriter(directory, "closed"));
  const held = lockAsOldWriter(directory, "held");
  const files = fs.readdirSync(directory, { recursive: true });
  for (const write of [
    () => repo.migrate(),
    () => repo.open("s"),
    () => repo.create(),
    () => repo.delete("s"),
  ]) {
    await expect(write()).rejects.toMatchObject({
      name: "MigrationNeeded",
      message: expect.stringMatching(/open for writing. Stop every Keelson 0.1.0/),
    });
  }
  expect(fs.readdirSync(directory, { recursive: true })).toEqual(files);

  fs.closeSync(held);
  await repo.migrate();
  for (const name of ["held", "new"]) expect(() => lockAsOldWriter(directory, name)).toThrow("EEXIST");
  // From its first writer on, 0.1.0 refuses to read a session too.
  await (await repo.open("s")).close();
  expect(JSON.parse(linesOf(file)[0])).toMatchObject({
    format: 2,
    createdAt: JSON.parse(linesOf(SAMPLE)[0]).createdAt,
  });
});

test("a process of 0.1.0 that was paused just before it took a lock is still a session's only writer", async () => {
  const { repo, directory, file } = await newStore();
  fs.copyFileSync(SAMPLE, file);
  fs.mkdirSync(join(directory, ".locks"));
  const paused = fs.openSync(join(directory, ".locks", createHash("sha256").update("s").digest("hex")), "a+");
  const session = await repo.open("s");
  expect(tryLock(paused)).toBe(false);
  await session.close();
  expect(tryLock(paused)).toBe(true);
  await expect(repo.open("s")).rejects.toMatchObject({ name: "SessionInUse" });
  fs.closeSync(paused);
});

test("a file of format 1 that is restored into a migrated store is due", async () => {
  const { repo, file } = await newStore();
  await (await repo.create({ id: "other" })).setValue(note, 1);
  fs.copyFileSync(SAMPLE, file);
  const rows = await repo.scanIndex();
  expect(rows).toContainEqual({ sessionId: "s", key: "due/0000000000000000/lane/approval", value: 0 });
  await (await repo.open("s")).setValue(note, 1);
  expect(await repo.scanIndex()).toEqual(rows);
});

test("a store that is marked with a newer format is not written to", async () => {
  const { repo, directory } = await newStore();
  fs.writeFileSync(join(directory, ".locks"), '{"keelson":"store","format":3}');
  for (const call of [() => repo.create(), () => repo.scanIndex()]) {
    await expect(call()).rejects.toMatchObject({ name: "FormatTooNew" });
  }
  expect(fs.readdirSync(directory)).toEqual([".locks"]);
});
