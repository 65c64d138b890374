import { join } from "node:path";
import { createCluster } from "@keelson/cluster";
import { createHost, jsonlRepo, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, onTestFinished, test } from "vitest";
import { tempDir } from "../../keelson/test/support.ts";
import { usePostgres } from "../../storage-postgres/test/setup.ts";
import { runInProcess } from "./in-process.ts";
import { expectRefusal } from "./support.ts";

const { postgres } = usePostgres("retries on a cluster");
const refusal = { error: { message: "bad key", retryable: false } };
const paid = { text: "ok", usage: { input: 1500, cost: { total: 0.25 } } };

/** A live host, on whose store Ann's run has completed and two others have failed. */
async function store(kind = "sqlite", later = [paid, paid]) {
  const directory = await tempDir();
  const path = join(directory, "store");
  const repo = await (kind === "sqlite" ? sqliteRepo(path) : jsonlRepo(path));
  const models = scriptedModels([paid, refusal, refusal, ...later]);
  const model = { ...models.defaultModel, id: "unpriced", cost: undefined };
  const results = [];
  const host = createHost({
    repo,
    agent: () => ({ models, model }),
    idleMs: 0,
    scanMs: 200,
    onResult: (result) => results.push(result),
  });
  onTestFinished(() => host.close().then(() => repo.close()));
  for (const [id, actor] of [["acme/1", "ann"], ["acme/2", "bob"], ["zeta/\u001b[2J"]])
    await unwrap(await host.send(id, "hi", { actor })).answer();
  await expect.poll(() => repo.list({ pending: true })).toEqual([]);
  const keelson = (...args) =>
    runInProcess(directory, [...args, "--store", kind === "sqlite" ? path : `jsonl:${path}`]);
  const json = async (...args) => JSON.parse((await keelson(...args, "--json")).stdout);
  return { keelson, json, results, host };
}

test("runs lists across sessions, by status, time, actor and prefix", async () => {
  const { keelson, json } = await store();
  const { stdout } = await keelson("runs", "--failed", "--since", "1d");
  expect(stdout).toMatch(/^TIME +STATUS +SESSION +RUN +ACTOR +USAGE\n/);
  expect(stdout).toMatch(/failed \(provider_error\) +acme\/2 +\S+ +bob/);
  expect(stdout).toContain("zeta/\\u001b[2J");
  expect(stdout).not.toContain("acme/1");

  const ids = async (...args) => (await json("runs", ...args)).runs.map(({ sessionId }) => sessionId).sort();
  expect(await ids("--actor", "ann")).toEqual(["acme/1"]);
  expect(await ids("--prefix", "acme/", "--failed", "--status", "completed")).toEqual(["acme/1", "acme/2"]);
  expect(await ids("--until", "1h")).toEqual([]);
  expect(await ids("--since", "2020-01-31", "--all")).toHaveLength(3);
  const cut = await keelson("runs", "--limit", "2");
  expect([cut.stdout.split("\n").length, cut.stderr]).toEqual([4, expect.stringContaining("older ones")]);
  expectRefusal(await keelson("runs", "--status", "lost", "--json"), /status/);
  expect((await keelson("runs", "--since", "yesterday")).stderr).toContain("as in 1d");
});

test("a run's cost has a plus if some of its tokens have no price", async () => {
  const call = { toolCalls: [{ name: "missing", args: {} }], usage: { input: 7 } };
  const { keelson, host } = await store("sqlite", [call, paid]);
  await unwrap(await host.send("mixed", "hi")).answer();
  expect((await keelson("runs")).stdout).toMatch(/ mixed .* tokens, \$0\.2500\+\n.* ann .*\$0\.2500\n/s);
});

test("spend sums by day unless told otherwise", async () => {
  const { keelson, json } = await store();
  expect((await keelson("spend")).stdout).toMatch(
    /^DAY \(UTC\).*\n\d{4}-\d\d-\d\d +1,5\d\d +\$0\.2500, and 2 tokens with no price\nTotal/,
  );
  expect((await json("spend", "--by", "actor")).groups[0]).toMatchObject({ key: "ann" });
  expect((await json("spend", "--prefix", "zeta/")).total.cost.total).toBe(0);
  expect((await keelson("spend", "--by", "session", "--per", "hour", "--top", "1")).stdout).toMatch(
    /^SESSION +HOUR \(UTC\).*\nacme\/1 +\S+T\d\d:00Z +1,5\d\d +\$0\.2500\n\(2 more\) .*\nTotal +1,5\d\d +\$0\.2500/s,
  );
  expectRefusal(await keelson("spend", "--by", "day", "--per", "hour"), /Group by model/);
});

test.each(["sqlite", "jsonl"])(
  "retry needs no agent, and the host on %s delivers the result",
  async (kind) => {
    const { keelson, json, results } = await store(kind);
    expectRefusal(await keelson("retry"), /--since 1d/);
    const rehearsal = await keelson("retry", "--all", "--dry-run");
    expect(rehearsal.stderr).toContain("Would retry 2 runs.");

    const args = ["retry", "--since", "1d", "--prefix", "acme/"];
    // The host lets a session go a moment after its last result.
    await expect.poll(() => json(...args)).toMatchObject({ retried: [{ sessionId: "acme/2" }], refused: [] });
    expect((await json(...args)).retried).toEqual([]);
    await expect
      .poll(() => results.slice(3), { timeout: 20_000 })
      .toMatchObject([{ kind: "completed", actor: "bob" }]);
    expect((await keelson("check")).code).toBe(0);
  },
);

test("a retry that no host has taken up is not offered again, and abort takes it back", async () => {
  const { keelson, json, host } = await store();
  await host.close();
  expect((await json("retry", "--all", "--prefix", "acme/")).retried).toHaveLength(1);
  expect((await json("retry", "--all", "--prefix", "acme/", "--dry-run")).retried).toEqual([]);
  expect(await json("abort", "acme/2")).toMatchObject({ results: [{ kind: "aborted", actor: "bob" }] });
  expect((await json("runs", "--actor", "bob")).runs).toMatchObject([
    { status: "aborted" },
    { status: "failed" },
  ]);
  expect((await keelson("check")).code).toBe(0);
});

test("retry reaches a cluster's worker, whether or not that holds the session", async ({ skip }) => {
  if (!postgres) skip();
  const [url, directory, results] = [postgres.newUrl(), await tempDir(), []];
  let reply = refusal;
  const options = {
    url,
    agent: () => ({ models: scriptedModels(() => reply) }),
    onResult: ({ kind }, id) => results.push(`${id} ${kind}`),
  };
  for (const id of ["free", "held"]) {
    const worker = await createCluster({ ...options, idleMs: 60_000 });
    onTestFinished(() => worker.close());
    await unwrap(await worker.send(id, "hi")).answer();
    if (id === "free") await worker.close();
  }
  reply = "fine";
  const { stdout } = await runInProcess(directory, ["retry", "--all", "--json", "--store", url]);
  expect(JSON.parse(stdout)).toMatchObject({ retried: [{}, {}], refused: [] });
  await expect
    .poll(() => results.filter((line) => line.endsWith("completed")).sort(), { timeout: 20_000 })
    .toEqual(["free completed", "held completed"]);
});
