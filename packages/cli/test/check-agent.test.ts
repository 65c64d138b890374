import { copyFileSync, readFileSync } from "node:fs";
import { fileURLToPath, pathToFileURL } from "node:url";
import { createHost, sqliteRepo, unwrap, write } from "keelson";
import { addresses } from "keelson/core";
import { scriptedModels } from "keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { until } from "../../runtime/test/support.ts";
import agent from "./fixtures/waiting-agent.mjs";
import { runInProcess } from "./in-process.ts";
import { expectRefusal, workspace } from "./support.ts";

const SAME = fileURLToPath(new URL("fixtures/waiting-agent.mjs", import.meta.url));

test("check --agent fails a deploy that drops the tool of a waiting approval, beside a live host and with no key", async () => {
  const space = await workspace();
  const repo = await sqliteRepo(space.path("agent.db"));
  const models = scriptedModels(() => ({ toolCalls: [{ name: "refund", args: { order: 7 } }] }));
  const host = createHost({ repo, agent: () => ({ ...agent, models }) });
  onTestFinished(() => host.close().then(() => repo.close()));
  for (const id of ["a/1", "b/1"]) unwrap(await host.send(id, "Refund order 7"));
  await until(async () => expect((await repo.runs({ status: "waiting" })).runs).toHaveLength(2));
  await host.use("b/1", async () => {
    space.write("next.mjs", "export default { tools: [] };");
    const flags = ["--store", "agent.db", "--model", "anthropic/claude-sonnet-4-6"];
    const check = (...args) =>
      runInProcess(space.directory, ["check", ...flags, ...args], { env: { ANTHROPIC_API_KEY: undefined } });

    const revision = await repo.revisions(["b/1"]);
    const same = await check("--agent", SAME);
    expect(same).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^Checked 2 sessions .*no problems/),
    });
    const next = await check("--agent", "next.mjs", "--prefix", "b/");
    expect(next.code).toBe(1);
    expect(next.stdout).toMatch(/^Session "b\/1", lane "main": The agent has no tool refund.*\n.*1 problem/);
    expect(next.stderr).toMatch(/export onOpen from next.mjs/);
    space.write(
      "opens.mjs",
      `import agent from ${JSON.stringify(pathToFileURL(SAME))};
      export default {};
      export const onOpen = (harness) => harness.setTools(agent.tools);`,
    );
    expect(await check("--agent", "opens.mjs")).toMatchObject({ code: 0, stderr: "" });
    expect(await repo.revisions(["b/1"])).toEqual(revision);

    const damaged = await repo.create({ id: "damaged" });
    await damaged.mutate((commit) => commit([write.set(addresses.pending("main"), "lost")], {}));
    const all = await check("--agent", "next.mjs", "--json");
    expect([all.code, JSON.parse(all.stdout)]).toMatchObject([
      1,
      {
        sessions: 3,
        problems: [
          { session: "a/1", reason: "missing", need: { name: "refund", status: "awaiting_approval" } },
          { session: "b/1" },
          { session: "damaged", reason: "unreadable" },
        ],
      },
    ]);
    expectRefusal(await check(), /Add --agent FILE/);
    expectRefusal(await check("--agent", SAME, "--session", "none"), /"none" does not exist/);
  });
});

test("it finds the same in a store of 0.1.0, which it leaves as it was", async () => {
  const formats = new URL("../../keelson/test/formats/", import.meta.url);
  const sample = new URL("samples/0.1.0/store.db", formats);
  const space = await workspace();
  copyFileSync(sample, space.path("old.db"));
  space.write(
    "next.mjs",
    `import { agent } from ${JSON.stringify(new URL("agent.mjs", formats))};
    export default { tools: agent().tools.filter(({ name }) => name !== "refund") };`,
  );
  const flags = ["--store", "old.db", "--model", "anthropic/claude-sonnet-4-6", "--json"];
  const { code, stdout } = await runInProcess(space.directory, ["check", "--agent", "next.mjs", ...flags]);
  const calls = JSON.parse(stdout).problems.filter(({ need }) => need.kind === "call");
  expect([code, calls]).toMatchObject([
    1,
    [{ lane: "approval", reason: "missing", need: { name: "refund" } }],
  ]);
  expect(readFileSync(space.path("old.db")).equals(readFileSync(sample))).toBe(true);
});
