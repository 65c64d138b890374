import { appendFileSync } from "node:fs";
import { AgentHarness, jsonlRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { expectRefusal, workspace } from "./support.ts";

const STORE = ["--store", "jsonl:store"];
const accept = async (lane) => unwrap(await lane.accept({ kind: "prompt", prompt: "Go" })).operationId;

/** A workspace whose store has a session for each function, as that function left it. */
async function storeWith(sessions, options = {}) {
  const space = await workspace();
  const repo = await jsonlRepo(space.path("store"));
  for (const [id, prepare] of Object.entries(sessions)) {
    const session = await repo.create({ id });
    const models = scriptedModels(["Done"]);
    await prepare((await AgentHarness.create({ session, models, ...options })).harness);
  }
  await repo.close();
  return space;
}

test("ls gives each session's status, and one that is unreadable hides no other", async () => {
  const { keelson, path } = await storeWith(
    {
      idle: () => {},
      unfinished: accept,
      aborting: async (harness) => harness.requestAbort(await accept(harness)),
      undelivered: (harness) => harness.prompt("Go"),
      unreadable: accept,
    },
    { outbox: true },
  );
  appendFileSync(path("store/unreadable.jsonl"), "Not a commit\n");

  const { code, stdout } = await keelson(["ls", ...STORE, "--json"]);
  const rows = JSON.parse(stdout);
  expect(code).toBe(1);
  expect(rows).toHaveLength(5);
  for (const { id, status } of rows) expect(status).toBe(id);
  expect(rows.find(({ error }) => error).error).toMatch(/unreadable\.jsonl/);
});

test("abort --lane ends that lane's run and no other", async () => {
  const { keelson, json } = await storeWith({
    async s(harness) {
      const side = await harness.lane("side");
      await Promise.all([accept(harness), accept(side)]);
      await side.followUp("Later");
    },
  });
  const abortSide = () => keelson(["abort", ...STORE, "--lane", "side"]);

  expect(await abortSide()).toMatchObject({
    code: 0,
    stdout: "Aborted the run of session s, lane side.\n  not sent: Later\n",
  });
  expectRefusal(await abortSide(), /no unfinished run on lane "side"/);
  expect((await json(["abort", ...STORE])).results).toMatchObject([{ lane: "main", kind: "aborted" }]);
});
