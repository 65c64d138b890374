import { appendFileSync, copyFileSync, existsSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { compareKeys, sessionName, write } from "@keelson/session";
import { jsonlRepo } from "@keelson/storage-jsonl";
import { expect, test } from "vitest";
import { entry, exported, linesOf, newStore, note, pendingFlag, scratchDirectory } from "./support.ts";

test("each commit is one line of JSON that ends in its CRC-32", async () => {
  const { repo, file } = await newStore();
  const session = await repo.create({ id: "s" });
  await session.commit([entry(1), write.set(pendingFlag, true)]);
  await session.commit([write.delete(pendingFlag)]);
  await session.close();

  const lines = linesOf(file);
  const activeAt = expect.any(Number);
  const crc = (index) => crc32(lines[index].slice(0, -19)).toString(16).padStart(8, "0");
  expect(lines.map((line) => JSON.parse(line))).toEqual([
    { keelson: "session", format: 2, id: "s", createdAt: expect.any(Number), crc: crc(0) },
    {
      n: 1,
      seq: 1,
      synced: 0,
      pending: true,
      activeAt,
      writes: [entry(1), write.set(pendingFlag, true)],
      crc: crc(1),
    },
    { n: 2, seq: 3, synced: 1, activeAt, writes: [write.delete(pendingFlag)], crc: crc(2) },
    { n: 3, seq: 4, synced: 2, activeAt, writes: [], crc: crc(3) },
  ]);
});

test("any text comes back as it went in, in ids too, however long its line", async () => {
  const { repo } = await newStore();
  const text = 'a\u2028b\u0000c\r\t\n\ud800","crc":"00000000"}';
  const odd = (id, parentId) => write.entry({ ...entry(1, text).entry, id, parentId });
  const long = "i".repeat(200);
  const writes = [
    odd(text, null),
    odd("é", text),
    odd(long, "é"),
    odd("z", long),
    write.set(sessionName, text),
  ];
  writes.push(write.set(note, "é".repeat(1_000_000)));
  const session = await repo.create({ id: "s" });
  await session.commit(writes);
  await session.close();
  expect(await exported(repo)).toEqual(writes.map((each, index) => ({ ...each, seq: index + 1 })));
  expect(await (await repo.open("s")).scanBranch({ from: "z" })).toHaveLength(4);
});

test("every id is a session of its own, with a portable name inside the store", async () => {
  const { repo, directory } = await newStore({ durability: "process" });
  const long = "x".repeat(5000);
  const ids = ["../x", "a/b", "a\\b", "A", "a", "+a", "%41", ".", "..", ".locks", "-rf", "con", " ", "\0"];
  ids.push("\u00e9", "e\u0301", "\ud800", "\ud801", "🌍", "a.jsonl", `${long}a`, `${long}A`, "x".repeat(128));
  for (const id of ids) {
    const session = await repo.create({ id });
    await session.setValue(note, id);
    await session.close();
  }
  expect((await repo.list()).map(({ id }) => id)).toEqual(ids.toSorted(compareKeys));
  for (const id of ids) expect(await exported(repo, id)).toMatchObject([{ value: id }]);
  const names = readdirSync(directory).filter((name) => name !== ".locks" && name !== ".writers");
  expect(names).toHaveLength(ids.length);
  for (const name of names) expect(name).toMatch(/^(?!con\.|-)[a-z0-9_+%~-]{1,128}\.jsonl$/);
});

test("a listing reads only the ends of a file, and passes over what it cannot read", async () => {
  const { repo, directory, file } = await newStore();
  const session = await repo.create({ id: "s" });
  for (const index of [1, 2, 3]) await session.commit([entry(index)]);
  await session.close();
  const lines = linesOf(file);
  writeFileSync(join(directory, "middle.jsonl"), lines.with(2, "rubbish\n").join(""));
  writeFileSync(join(directory, "header.jsonl"), lines.with(0, "rubbish\n").join(""));
  writeFileSync(join(directory, "newer.jsonl"), '{"keelson":"session","format":3}\n');
  writeFileSync(join(directory, "Not ours.jsonl"), "{}\n");
  copyFileSync(file, join(directory, "copy.jsonl"));

  const ids = async (query) => (await repo.list(query)).map(({ id }) => id);
  expect(await ids({ pending: false })).toEqual(["copy", "middle", "s"]);
  expect(await ids({ pending: true })).toEqual(["header", "newer"]);
  expect(await exported(repo, "copy")).toHaveLength(3);
});

test("all that a store makes is private, and delete takes the crash tails too", async () => {
  const root = scratchDirectory();
  const directory = join(root, "a", "b");
  const repo = await jsonlRepo(directory);
  await (await repo.create({ id: "s" })).close();
  appendFileSync(join(directory, "s.jsonl"), '{"n":1,');
  await (await repo.open("s")).close();
  await (await repo.fork("s", { id: "fork" })).close();
  const paths = readdirSync(root, { recursive: true });
  expect(paths).toContain(join("a", "b", "s.tails"));
  for (const path of paths) expect(statSync(join(root, path)).mode & 0o077, path).toBe(0);

  await repo.delete("s");
  expect(readdirSync(directory).sort()).toEqual([".locks", ".writers", "fork.jsonl"]);
  await repo.close();
});

test("a failed import, and a look for what is not there, leave no files", async () => {
  const { repo, directory } = await newStore();
  await expect(repo.open("s")).rejects.toMatchObject({ name: "SessionNotFound" });
  await expect(repo.open("s", { readOnly: true })).rejects.toMatchObject({ name: "SessionNotFound" });
  expect(readdirSync(directory)).toEqual([]);
  await expect(repo.import("s", [{ ...entry(2), seq: 1 }])).rejects.toMatchObject({ name: "CommitRefused" });
  expect(readdirSync(directory)).toEqual([".locks", ".writers"]);
});

test("a wrong path or option is refused, and nothing is made", async () => {
  const path = join(scratchDirectory(), "store");
  await expect(jsonlRepo(path, { create: false })).rejects.toMatchObject({
    name: "StoreNotFound",
    message: expect.stringContaining(path),
  });
  await expect(jsonlRepo(path, { durability: "full" })).rejects.toMatchObject({ name: "InvalidInput" });
  await expect(jsonlRepo("")).rejects.toMatchObject({ name: "InvalidInput" });
  expect(existsSync(path)).toBe(false);
  writeFileSync(path, "");
  await expect(jsonlRepo(path)).rejects.toMatchObject({ name: "InvalidInput" });
});
