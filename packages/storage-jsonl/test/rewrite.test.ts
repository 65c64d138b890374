import { chmodSync, mkdirSync, readFileSync, rmdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { list, memoryRepo, write } from "@keelson/session";
import { expect, test } from "vitest";
import { commitUnsynced, entry, entryIds, exported, newStore, note, pendingFlag } from "./support.ts";

const MEGABYTE = "x".repeat(1_000_000);
const items = list("app.items");

test("a long session stays small, and holds what the memory backend holds", async () => {
  const { repo, file } = await newStore();
  const reference = memoryRepo();
  const [session, expected] = [await repo.create({ id: "s" }), await reference.create({ id: "s" })];
  const [{ createdAt }] = await repo.list();
  for (let index = 1; index <= 20; index++) {
    const row = { id: `u${index}`, timestamp: index };
    const writes = [
      entry(index),
      write.usage(row),
      write.append(items, index),
      write.set(note, MEGABYTE + index),
    ];
    if (index % 7 === 0) writes.push(write.deleteList(items), write.set(pendingFlag, index));
    await session.commit(writes);
    await expected.commit(writes);
    expect(statSync(file).size).toBeLessThan(7_000_000);
    expect(await session.scanEntries()).toEqual(await expected.scanEntries());
    expect(await session.readList(items)).toEqual(await expected.readList(items));
  }
  for (const each of [session, expected]) await each.deleteValue(note);
  await session.close();

  expect(statSync(file).size).toBeLessThan(10_000);
  expect(await exported(repo)).toEqual(await exported(reference));
  expect(await repo.list()).toMatchObject([{ id: "s", createdAt, pending: true }]);
  // The last write was a delete, which leaves no record to carry its seq.
  expect((await repo.open("s")).lastSeq).toBe(expected.lastSeq);
});

test("a view and the lock both outlast a rewrite", async () => {
  const { repo, file } = await newStore();
  const session = await repo.create({ id: "s" });
  await session.commit([write.set(note, "before"), entry(1)]);
  const view = await repo.open("s", { readOnly: true });
  const { ino } = statSync(file);
  for (let index = 2; index <= 8; index++) await session.commit([entry(index), write.set(note, MEGABYTE)]);

  expect(statSync(file).ino).not.toBe(ino);
  await expect(repo.open("s")).rejects.toMatchObject({ name: "SessionInUse" });
  await session.close();
  await repo.delete("s");
  expect([await view.getValue(note), await entryIds(view)]).toEqual(["before", ["e1"]]);
});

test("syncs, reads and new views may overlap rewrites", async () => {
  const { repo } = await newStore();
  const session = await repo.create({ id: "s" });
  await session.commit([entry(1), write.set(note, "")]);
  let writing = true;
  const repeat = async (step) => {
    while (writing) await Promise.all([step(), new Promise(setImmediate)]);
  };
  const others = Promise.all([
    repeat(() => session.sync()),
    repeat(async () => expect(await session.getEntry("e1")).toEqual({ ...entry(1).entry, seq: 1 })),
    repeat(async () => {
      const view = await repo.open("s", { readOnly: true });
      expect(await entryIds(view)).toHaveLength(view.lastSeq / 2);
      await view.close();
    }),
  ]);
  for (let index = 2; index <= 40; index++) {
    await commitUnsynced(session, [entry(index), write.set(note, MEGABYTE)]);
    await new Promise(setImmediate);
  }
  writing = false;
  await others;
  await session.close();
  expect(await exported(repo)).toHaveLength(41);
});

test("a rewrite that the system refuses costs only space", async () => {
  const { repo, file, directory } = await newStore();
  const session = await repo.create({ id: "s" });
  mkdirSync(join(directory, "s.draft"));
  for (let index = 1; index <= 8; index++) await session.commit([entry(index), write.set(note, MEGABYTE)]);
  await session.close();
  expect(statSync(file).size).toBeGreaterThan(8_000_000);

  rmdirSync(join(directory, "s.draft"));
  await (await repo.open("s")).close();
  expect(statSync(file).size).toBeLessThan(1_100_000);
  expect(await exported(repo)).toHaveLength(9);
});

// Each keeps the file's size, since a file of another size counts as replaced and is not rewritten at all.
test.for([
  ["changed", (text) => text.replace("llo", "lp!")],
  ["shifted", (text) => `\n${text.slice(0, -1)}`],
  ["cut off", (text) => text.slice(0, text.indexOf("\n")).padEnd(Buffer.byteLength(text), "\n")],
])("a rewrite refuses a record that was %s while the session was open", async ([, spoil]) => {
  const { repo, file } = await newStore();
  const session = await repo.create({ id: "s" });
  await session.commit([entry(1)]);
  await session.commit([write.set(note, MEGABYTE), write.delete(note)]);
  const spoiled = spoil(readFileSync(file, "utf8"));
  writeFileSync(file, spoiled);
  await expect(session.close()).rejects.toMatchObject({ name: "StoreCorrupt" });
  expect(readFileSync(file, "utf8") === spoiled).toBe(true);
});

test("a rewrite keeps the mode that the owner gave the file", async () => {
  const { repo, file } = await newStore();
  const session = await repo.create({ id: "s" });
  chmodSync(file, 0o640);
  await session.commit([write.set(note, MEGABYTE), write.delete(note)]);
  await session.close();
  expect(statSync(file).size).toBeLessThan(1000);
  expect(statSync(file).mode & 0o777).toBe(0o640);
});
