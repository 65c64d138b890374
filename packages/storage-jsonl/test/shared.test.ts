import { appendFileSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { jsonlRepo } from "@keelson/storage-jsonl";
import { expect, onTestFinished, test } from "vitest";

async function twoRepos() {
  const directory = mkdtempSync(join(tmpdir(), "keelson-shared-"));
  const repos = [await jsonlRepo(directory), await jsonlRepo(directory)];
  onTestFinished(async () => {
    for (const repo of repos) await repo.close();
    rmSync(directory, { recursive: true });
  });
  return { directory, repos, log: join(directory, ".shared") };
}

const count = (repo, padding = "") =>
  repo.updateShared(["k"], ([last], now) => ({
    result: last?.count ?? 0,
    set: [{ value: { count: (last?.count ?? 0) + 1, padding }, expiresAt: now + 3_600_000 }],
  }));

test("reading makes no file", async () => {
  const { directory, repos } = await twoRepos();
  await repos[0].updateShared(["k"], () => ({ result: 0 }));
  expect(readdirSync(directory)).toEqual([]);
});

test("a line that a kill cut short counts for nothing, and spoils no other", async () => {
  const { repos, log } = await twoRepos();
  await count(repos[0]);
  appendFileSync(log, readFileSync(log, "utf8").replace('count\\":1', 'count\\":9').slice(0, -5));
  expect([await count(repos[0]), await count(repos[1]), await count(repos[0])]).toEqual([1, 2, 3]);
});

test("the log stays small, and each process follows it through its rewrites", async () => {
  const { repos, log } = await twoRepos();
  for (let turn = 0; turn < 100; turn++) expect(await count(repos[turn % 2], "x".repeat(20_000))).toBe(turn);
  expect(statSync(log).size).toBeLessThan(400_000);
});
