import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";
import { indexRow, write } from "@keelson/session";
import { jsonlRepo } from "@keelson/storage-jsonl";
import { expect, onTestFinished, test, vi } from "vitest";
import { newStore } from "./support.ts";

const set = (key) => write.set(indexRow(key), 0);
const keysOf = async (repo, prefix) => (await repo.scanIndex({ prefix })).map(({ key }) => key);

/** What one more run costs a host, and what the next host's start does, after so many runs. */
async function costsAfter(runs) {
  const { repo, directory } = await newStore();
  const session = await repo.create({ id: "s" });
  const history = Array.from({ length: runs }, (_, index) => [`run/completed/${index}`, `spend/${index}`]);
  await session.commit([...history.flat(), "aside", "wait/1"].map(set));
  await keysOf(repo, "due/");

  const [reads, opens] = [vi.spyOn(fs, "readSync"), vi.spyOn(fs.promises, "open")];
  syncBuiltinESMExports();
  const host = await jsonlRepo(directory);
  onTestFinished(() => host.close());
  try {
    await session.commit([set("run/completed/last"), set("due/1")]);
    expect(await keysOf(repo, "due/")).toEqual(["due/1"]);
    await session.close();
    expect(await keysOf(host, "wait/")).toEqual(["wait/1"]);
    const log = fs.readFileSync(join(directory, ".writers", "index"), "utf8");
    return {
      reads: reads.mock.calls.length,
      opens: opens.mock.calls.length,
      logged: JSON.parse(log.trim().split("\n").at(-1)).rows,
    };
  } finally {
    vi.restoreAllMocks();
    syncBuiltinESMExports();
    expect(await keysOf(host, "run/")).toHaveLength(runs + 1);
  }
}

test("a commit, a close, a scheduler and a host's start cost the same after 1,000 runs as after one", async () => {
  const few = await costsAfter(1);
  expect(few.reads).toBeGreaterThan(0);
  expect(few).toMatchObject({
    opens: 0,
    logged: [
      ["aside", 0],
      ["due/1", 0],
      ["wait/1", 0],
    ],
  });
  expect(await costsAfter(1000)).toEqual(few);
});

test("a repo that has read the history follows it, through another's commits, closes and deletes", async () => {
  const { repo, directory } = await newStore();
  const reader = await jsonlRepo(directory);
  onTestFinished(() => reader.close());
  const expected = [];
  for (const key of ["run/1", "run/2"]) {
    const session = await repo.open("s", { create: true });
    await session.commit([set(key)]);
    if (expected.push(key) === 1) expect(await keysOf(reader, "run/")).toEqual(expected);
    await session.close();
    for (const each of [reader, repo]) expect(await keysOf(each, "r")).toEqual(expected);
  }
  await repo.delete("s");
  expect(await keysOf(reader, "run/")).toEqual([]);
});
