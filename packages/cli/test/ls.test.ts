import Database from "better-sqlite3";
import { AgentHarness, defineTool, memoryRepo, sqliteRepo } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { expectRefusal, workspace } from "./support.ts";

const pay = defineTool({
  name: "pay",
  description: "Pay",
  parameters: { type: "object" },
  approval: true,
  execute: () => "paid",
});

async function prompted(repo, id, answer) {
  const session = await repo.create({ id });
  const { harness } = await AgentHarness.create({ session, models: scriptedModels([answer]), tools: [pay] });
  await harness.prompt("Go");
  await harness.close();
}

test("ls filters and orders, and opens none of many waiting sessions unless it is asked to", async () => {
  const { keelson, json, path } = await workspace();
  const store = ["--store", "store.db"];
  const [source, repo] = [memoryRepo(), await sqliteRepo(path("store.db"), { durability: "process" })];
  await prompted(repo, "failed", { error: "No." });
  await prompted(source, "asks", { toolCalls: [{ name: "pay", args: {} }] });
  for (let index = 10; index <= 60; index++) await repo.import(`asks-${index}`, source.export("asks"));
  await repo.close();
  // Whoever opens this one finds it unreadable.
  new Database(path("store.db"))
    .exec(
      "UPDATE session_values SET json = '{' WHERE session = (SELECT number FROM sessions WHERE id = 'asks-10')",
    )
    .close();

  const [brief, detailed, few, failed, old] = await Promise.all([
    keelson(["ls", ...store]),
    keelson(["ls", "--details", ...store]),
    keelson(["ls", "--status", "waiting", "--status", "unfinished", "--limit", "1", ...store]),
    json(["ls", "--failed", "--active-since", "1h", "--no-details", ...store]),
    keelson(["ls", "--active-before", "1h", ...store]),
  ]);
  expect(brief).toMatchObject({ code: 0, stderr: expect.stringContaining("--details shows") });
  expect(brief.stdout.match(/ waiting$/gm)).toHaveLength(51);
  expect(brief.stdout).toMatch(/\nfailed .* idle, last run failed\n$/);
  expect(detailed).toMatchObject({ code: 1, stdout: expect.stringMatching(/asks-10 .* unreadable/) });
  expect(few.stdout).toMatch(/\nasks-60 .* waiting\n {2}.*pay.*\n$/);
  expect(failed).toMatchObject([{ id: "failed", status: "idle", lastRunFailed: true }]);
  expect(old).toMatchObject({ stdout: "", stderr: expect.stringContaining("No sessions match") });
  expectRefusal(await keelson(["ls", "--status", "late", ...store]), /status is late/);
});
