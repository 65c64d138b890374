import { sqliteRepo } from "keelson";
import { expect, test } from "vitest";
import { storeLargeRun } from "../../../scripts/faults/large-run.mjs";
import { workspace } from "./support.ts";

test("a session of 90 MB is shown whole and checked under a 64 MB heap", async () => {
  const { path, keelson } = await workspace();
  const repo = await sqliteRepo(path("large.db"), { durability: "process" });
  await storeLargeRun(repo, "s", { count: 90, bytes: 1e6, open: true });
  await repo.close();
  async function capped(...args) {
    const env = { NODE_OPTIONS: "--max-old-space-size=64" };
    const { code, stdout, stderr } = await keelson([...args, "--store", "large.db"], { env });
    expect(code, stderr).toBe(0);
    return stdout;
  }

  const { transcript, status } = JSON.parse(await capped("show", "s", "--json"));
  const results = transcript.map(({ message }) => message).filter(({ role }) => role === "toolResult");
  const sizes = results.map(
    ({ details, content: [{ text, data }] }) => (details?.filler ?? data ?? text).length,
  );
  expect({ status, sizes }).toEqual({ status: "waiting", sizes: Array(90).fill(1e6) });
  expect((await capped("show", "s", "--tree")).match(/tool fetch/g)).toHaveLength(90);
  expect(await capped("check")).toMatch(/no problems/);
});
