import { join } from "node:path";
import { AgentHarness, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { tempDir } from "../../keelson/test/support.ts";
import { runInProcess } from "./in-process.ts";

test("redact needs no agent, says which summaries are left, and leaves a store that is sound", async () => {
  const directory = tempDir();
  const repo = await sqliteRepo(join(directory, "s.db"));
  const models = scriptedModels(["ok", "ok", "A gist."]);
  const { harness } = await AgentHarness.create({ session: await repo.create({ id: "s" }), models });
  await harness.prompt("Hello");
  const sent = unwrap(await harness.send("4111-secret"));
  await sent.answer();
  const { tipId: summaryId } = unwrap(await harness.compact());
  await repo.close();
  const keelson = (...args) => runInProcess(directory, [...args, "--store", "s.db"]);

  expect(await keelson("redact", sent.entryId, "--session", "s")).toEqual({
    code: 0,
    stdout: `Redacted ${sent.entryId}.\n`,
    stderr: expect.stringContaining(`redact ${summaryId} --session s --store s.db`),
  });
  expect(JSON.parse((await keelson("redact", summaryId, "--session", "s", "--json")).stdout)).toEqual({
    sessionId: "s",
    entryIds: [summaryId],
    summaries: [],
  });
  expect(await keelson("redact", "none", "--session", "s")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("is not in this session"),
  });
  const { stdout } = await keelson("show", "--session", "s");
  expect([stdout.includes("[redacted]"), /4111|gist/.test(stdout)]).toEqual([true, false]);
  await keelson("export", "s.jsonl", "--session", "s");
  expect((await keelson("import", "s.jsonl", "--session", "copy")).code).toBe(0);
  expect(await keelson("check")).toMatchObject({ code: 0, stdout: expect.stringContaining("no problems") });
});
