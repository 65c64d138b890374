import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  commitUnsynced,
  entry,
  entryIds,
  exported,
  linesOf,
  newStore,
  note,
  pendingFlag,
} from "./support.ts";

/** Four synced commits, then the line that closing adds. */
async function closedSession(options?) {
  const store = await newStore(options);
  const session = await store.repo.create({ id: "s" });
  for (const index of [1, 2, 3, 4]) await session.commit([entry(index)]);
  await session.close();
  return { ...store, lines: linesOf(store.file) };
}

async function expectRefused({ repo, file, directory }, content, lineNumber) {
  writeFileSync(file, content);
  for (const readOnly of [false, true]) {
    await expect(repo.open("s", { readOnly })).rejects.toMatchObject({
      name: "StoreCorrupt",
      message: expect.stringContaining(`${file}, line ${lineNumber}:`),
    });
  }
  expect(readFileSync(file).equals(Buffer.from(content))).toBe(true);
  expect(existsSync(join(directory, "s.tails"))).toBe(false);
}

const zeroed = (line, from = 20, to = 40) => line.slice(0, from) + "\0".repeat(to - from) + line.slice(to);

describe("what a crash leaves", () => {
  test("a last line cut at any byte is set aside, and every earlier commit survives", async () => {
    const { repo, file, directory, lines } = await closedSession({ durability: "process" });
    const tails = join(directory, "s.tails");
    const earlier = Buffer.from(lines.slice(0, 4).join(""));
    const last = Buffer.from(lines[4]);
    for (let cut = 1; cut < last.length - 1; cut++) {
      writeFileSync(file, Buffer.concat([earlier, last.subarray(0, cut)]));
      const session = await repo.open("s");
      expect(await entryIds(session)).toEqual(["e1", "e2", "e3"]);
      await session.commit([entry(4, "again")]);
      await session.close();

      expect((await exported(repo)).at(-1)).toEqual({ ...entry(4, "again"), seq: 4 });
      expect(readFileSync(tails).subarray(0, -1).equals(last.subarray(0, cut))).toBe(true);
      rmSync(tails);
    }
  });

  test("zeros at the end are set aside, beside the tails of earlier crashes", async () => {
    const { repo, file, directory, lines } = await closedSession();
    for (const tail of ["\0".repeat(600_000), '{"n":6,"se\0\0']) {
      writeFileSync(file, lines.join("") + tail);
      const session = await repo.open("s");
      expect(session.lastSeq).toBe(4);
      await session.close();
      expect(linesOf(file)).toEqual(lines);
    }
    expect(linesOf(join(directory, "s.tails")).map(({ length }) => length)).toEqual([600_001, 13]);
  });

  test("zeros after the last sync take the later lines with them, and the listing agrees", async () => {
    const { repo, file, directory } = await newStore();
    const session = await repo.create({ id: "s" });
    await session.commit([entry(1), write.set(pendingFlag, true)]);
    await commitUnsynced(session, [entry(2)]);
    await commitUnsynced(session, [entry(3, "x".repeat(5000))]);
    await commitUnsynced(session, [entry(4), write.delete(pendingFlag)]);
    const lines = linesOf(file);
    await session.close();
    const tail = zeroed(lines[2]) + lines[3] + lines[4];
    writeFileSync(file, lines[0] + lines[1] + tail);

    expect(await repo.list()).toMatchObject([{ id: "s", pending: true }]);
    expect(await entryIds(await repo.open("s"))).toEqual(["e1"]);
    expect(readFileSync(join(directory, "s.tails"), "utf8")).toBe(`${tail}\n`);
  });

  test("a read-only open ignores the tail and leaves it there", async () => {
    const { repo, file, directory, lines } = await closedSession();
    const content = `${lines.join("")}{"n":6,`;
    writeFileSync(file, content);
    expect(await exported(repo)).toHaveLength(4);
    expect(readFileSync(file, "utf8")).toBe(content);
    expect(existsSync(join(directory, "s.tails"))).toBe(false);
  });
});

describe("other damage is refused, naming file and line", () => {
  test.for([
    ["a deleted line", (lines) => lines.toSpliced(2, 1), 3],
    ["a deleted first commit", (lines) => lines.toSpliced(1, 1), 2],
    ["a deleted last commit", (lines) => lines.toSpliced(4, 1), 5],
    ["a deleted header", (lines) => lines.slice(1), 1],
    ["a repeated line", (lines) => lines.toSpliced(2, 0, lines[2]), 4],
    ["a repeated last line", (lines) => [...lines, lines[5]], 7],
    ["swapped lines", (lines) => lines.with(2, lines[3]).with(3, lines[2]), 3],
    ["an edit that is still JSON", (lines) => lines.with(2, lines[2].replace("llo", "lp!")), 3],
    ["a line that is cut short", (lines) => lines.with(2, `${lines[2].slice(0, 50)}\n`), 3],
    ["a stray line, counted with the blank ones", (lines) => lines.toSpliced(2, 0, "\n\n<<<<<<<\n"), 5],
    ["zeros in a synced line", (lines) => lines.with(2, zeroed(lines[2])), 3],
    ["zeros in the last commit of a closed session", (lines) => lines.with(4, zeroed(lines[4])), 5],
    ["zeros up to the start of the last line", (lines) => lines.with(4, "\0".repeat(99)), 5],
    ["an empty file", () => [], 1],
    ["another program's file", () => ['{"type":"session","version":3}\n'], 1],
  ])("%s", async ([, spoil, lineNumber]) => {
    const store = await closedSession();
    await expectRefused(store, spoil(store.lines).join(""), lineNumber);
  });

  test("a changed bit anywhere before the last line", async () => {
    const { repo, file, lines } = await closedSession();
    const clean = Buffer.from(lines.join(""));
    for (let index = 0; index < clean.length - lines[5].length; index++) {
      writeFileSync(file, clean.with(index, clean[index] ^ (1 << (index % 8))));
      await expect(repo.open("s", { readOnly: true }), `byte ${index}`).rejects.toMatchObject({
        name: expect.stringMatching(/^(StoreCorrupt|FormatTooNew)$/),
      });
    }
  });

  test("a rewritten file that lost a record or its end, but not one that lost only its last line", async () => {
    const store = await newStore();
    const session = await store.repo.create({ id: "s" });
    await session.commit([entry(1), entry(2), write.set(note, "x".repeat(10_000)), write.set(note, "kept")]);
    await session.close();
    const lines = linesOf(store.file);
    const records = await exported(store.repo);

    await expectRefused(store, lines.toSpliced(3, 1).join(""), 4);
    await expectRefused(store, lines.slice(0, 3).join(""), 4);
    await expectRefused(store, lines.slice(0, 3).join("").slice(0, -9), 3);
    await expectRefused(store, lines[0], 2);
    writeFileSync(store.file, lines.join("").slice(0, -9));
    expect(await exported(store.repo)).toEqual(records);
  });

  test("a newer format is refused as such, untouched", async () => {
    const { repo, file } = await newStore();
    const content = '{"keelson":"session","format":3}\nwho knows';
    writeFileSync(file, content);
    await expect(repo.open("s", { create: true })).rejects.toMatchObject({ name: "FormatTooNew" });
    expect(readFileSync(file, "utf8")).toBe(content);
  });
});

test.for([
  ["a byte order mark", (text) => `\ufeff${text}`],
  ["CRLF", (text) => text.replaceAll("\n", "\r\n")],
  ["blank lines", (text) => `\n${text.replaceAll("\n", "\n\n \t\n")}`],
  ["trailing spaces", (text) => text.replaceAll("\n", "  \n")],
  ["no final newline", (text) => text.trimEnd()],
  ["all of them", (text) => `\ufeff${text.replaceAll("\n", " \r\n\r\n").trimEnd()}`],
])("a file saved with %s lists, opens, grows and is rewritten as the clean one", async ([, save]) => {
  const { repo, file, directory } = await newStore();
  const first = await repo.create({ id: "s" });
  await first.commit([entry(1), write.set(pendingFlag, true)]);
  await first.close();
  const [records, listed] = [await exported(repo), await repo.list()];
  writeFileSync(file, save(readFileSync(file, "utf8")));
  expect(await repo.list()).toEqual(listed);

  const session = await repo.open("s");
  await session.commit([write.set(note, "x".repeat(10_000)), write.delete(note)]);
  expect(await exported(repo)).toEqual(records);
  await session.close();
  expect(readFileSync(file).length).toBeLessThan(1000);
  expect(await exported(repo)).toEqual(records);
  expect(existsSync(join(directory, "s.tails"))).toBe(false);
});
