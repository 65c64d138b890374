import { join } from "node:path";
import { createHandler } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { createHost, jsonlRepo, memoryRepo, sqliteRepo, unwrap } from "keelson";
import { findQuotas } from "keelson/read";
import { fakeClock, scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { usePostgres } from "../../storage-postgres/test/setup.ts";
import { clientUnder, DAY, pagesOf, served, tempDir, waiting } from "./support.ts";

const { postgres } = usePostgres("a cluster's list of quotas");
const HOUR = 3_600_000;
const script = () => ({ text: "Done", usage: { input: 90, output: 10, cost: { input: 0.5, total: 0.5 } } });
const rows = ({ quotas }) => quotas.map(({ key, per, fullness }) => `${key} ${per} ${fullness}`);
const answered = async (host, id) => unwrap(await host.send(id, "Go")).answer();

const ofTenant = (sessionId) => ({
  quotas: [
    { key: "provider", per: "hour", requests: 10, tokens: Number.POSITIVE_INFINITY },
    { key: `tenant/${sessionId.split("/")[0]}`, per: "hour", requests: 2, tokens: 1000 },
  ],
});

/** Acme has used its two requests and waits to make a third. Globex has made one. */
async function twoTenants(options) {
  const world = await served(script, { agent: ofTenant, ...options });
  for (const id of ["acme/1", "acme/2", "globex/1"]) await answered(world.host, id);
  await world.client.send("acme/3", "Go");
  const [wait] = await waiting(world.client, "acme/3");
  return { ...world, wait };
}

test.each([
  ["SQLite", async () => ({ repo: await sqliteRepo(join(tempDir(), "store.db")) })],
  ["JSON Lines", async () => ({ repo: await jsonlRepo(tempDir()) })],
  ...(postgres ? [["a cluster's node that has no agent", async () => ({ postgresUrl: postgres.url })]] : []),
])(
  "on %s, the keys that sessions made up are listed with their limits, fullest first",
  async (_, options) => {
    const startedAt = Date.now();
    const { client, repo, wait } = await twoTenants(await options());
    const page = await client.quotas();
    expect(rows(page)).toEqual(["tenant/acme hour 1", "tenant/globex hour 0.5", "provider hour 0.3"]);
    const [acme, globex, provider] = page.quotas;
    expect(acme).toMatchObject({
      requests: 2,
      tokens: 1000,
      onReach: "wait",
      used: { requests: 2, tokens: 200, costUsd: 1, waiting: 1 },
      reached: "requests",
    });
    expect(acme.roomAt).toBeGreaterThanOrEqual(startedAt + HOUR);
    // The run's own time is corrected for the store's clock, by however long its commit took.
    expect(acme.roomAt).toBeLessThanOrEqual(Math.min(wait.until, acme.emptyAt));
    expect([globex.reached, globex.roomAt, globex.used.waiting]).toEqual([undefined, undefined, 0]);
    expect(provider).not.toHaveProperty("tokens");

    const handler = createHandler({ repo, authorize: () => ({ prefix: "", mayOperate: true }) });
    const bare = createClient({
      url: "http://app.test/api",
      fetch: (url, init) => handler(new Request(url, init)),
    });
    expect(await bare.quotas()).toEqual(page);
  },
);

test("only an operator reads quotas, and a tenant's only those that no other tenant has used", async () => {
  const { host, client } = await twoTenants();
  for (const grant of [true, { prefix: "" }, { prefix: "acme/", mayDecide: true }, { mayOperate: true }])
    await expect(clientUnder(host, () => grant).quotas()).rejects.toMatchObject({ status: 403 });

  const acme = clientUnder(host, () => ({ prefix: "acme/", mayOperate: true }));
  expect(rows(await acme.quotas())).toEqual(["tenant/acme hour 1"]);
  expect((await acme.quotas({ limit: 1 })).cursor).toBeUndefined();
  expect(await acme.quotas({ keyPrefix: "tenant/globex" })).toEqual({ quotas: [] });
  await expect(acme.quotas({ prefix: "globex/" })).rejects.toMatchObject({ status: 403 });
  // A key stays shared whoever used it last, and however its sessions end.
  await client.delete("acme/1");
  await answered(host, "globex/2");
  expect(rows(await client.quotas({ prefix: "globex/" }))).toEqual(["tenant/globex hour 1"]);
});

test("a limit that a deploy lowers shows from its first refusal, and a period that has ended leaves the list", async () => {
  const repo = await memoryRepo();
  const noon = Date.UTC(2031, 0, 15, 12);
  const clock = fakeClock(noon);
  async function askUnder(limits) {
    const quotas = [{ key: "budget", per: "day", ...limits }];
    const host = createHost({ repo, agent: () => ({ models: scriptedModels(script), quotas, clock }) });
    await answered(host, "s").finally(() => host.close());
    return (await findQuotas(repo, {}, noon)).quotas;
  }
  const midnight = noon + DAY / 2;
  expect(await askUnder({ tokens: 400 })).toMatchObject([
    { fullness: 0.25, reached: undefined, emptyAt: midnight },
  ]);
  expect(await askUnder({ tokens: 50 })).toMatchObject([
    { fullness: 2, reached: "tokens", roomAt: midnight, onReach: "fail" },
  ]);
  expect(await askUnder({ tokens: 50, requests: 0 })).toMatchObject([
    { reached: "requests", roomAt: undefined },
  ]);
  expect((await findQuotas(repo, {}, midnight)).quotas).toEqual([]);
});

test("pages have each quota once, and a bad query is refused by name", async () => {
  const agent = (id) => ({
    quotas: ["hour", "month"].map((per) => ({ key: `é/${id}`, per, requests: 1 + (Number(id) % 3) })),
  });
  const { host, client, request } = await served(script, { agent });
  await Promise.all(Array.from({ length: 20 }, (_, id) => answered(host, `${id}`)));
  const all = await client.quotas();
  expect(all.quotas).toHaveLength(40);
  const pages = await pagesOf((cursor) => client.quotas({ limit: 3, cursor }));
  expect(pages.flatMap(({ quotas }) => quotas)).toEqual(all.quotas);
  expect(rows(await client.quotas({ keyPrefix: "é/19" }))).toEqual(["é/19 hour 0.5", "é/19 month 0.5"]);

  for (const [query, problem] of [
    ["cursor=1/week/a", /cursor is not one/],
    ["limit=0", /limit/],
    ["key=a", /key/],
  ]) {
    const response = await request(`/api/quotas?${query}`);
    expect([response.status, (await response.json()).error.message]).toEqual([
      400,
      expect.stringMatching(problem),
    ]);
  }
});
