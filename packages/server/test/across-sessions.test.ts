import { createHost } from "keelson";
import { expect, onTestFinished, test } from "vitest";
import { usePostgres } from "../../storage-postgres/test/setup.ts";
import { calls, clientUnder, external, served } from "./support.ts";

const { postgres } = usePostgres("queries across a cluster's sessions");
const refusal = { error: { message: "bad key for account 7", retryable: false } };
const FORBIDDEN = { status: 403 };
const sessionsOf = (runs) => runs.map(({ sessionId }) => sessionId).sort();

/** Two tenants, each with a run that cost a dollar and one that failed. */
async function twoTenants(options) {
  let isDown = false;
  const script = () => (isDown ? refusal : { text: "ok", usage: { input: 5, cost: { total: 1 } } });
  const world = await served(script, options);
  for (const id of ["acme/1", "zeta/1", "acme/2", "zeta/2"]) {
    isDown = id.endsWith("2");
    await (await world.host.send(id, "hi", { actor: `${id}@mail` })).value.answer();
  }
  isDown = false;
  return world;
}

test.each([["a host", {}], ...(postgres ? [["a cluster", { postgresUrl: postgres.url }]] : [])])(
  "the holder of the token finds, sums and retries every tenant's runs on %s",
  async (_, options) => {
    const { client } = await twoTenants(options);
    const first = await client.findRuns({ status: ["failed", "aborted"], since: new Date(0), limit: 1 });
    const second = await client.findRuns({ status: "failed", cursor: first.cursor });
    expect(sessionsOf([...first.runs, ...second.runs])).toEqual(["acme/2", "zeta/2"]);
    expect(JSON.stringify(first)).not.toContain("account 7");
    expect((await client.spend({ groupBy: "actor", actor: "acme/1@mail" })).groups).toMatchObject([
      { key: "acme/1@mail", usage: { cost: { total: 1 } } },
    ]);

    expect(sessionsOf((await client.retry({ since: new Date(0) })).retried)).toEqual(["acme/2", "zeta/2"]);
    await expect.poll(async () => (await client.spend()).total.cost.total, { timeout: 20_000 }).toBe(4);
    expect(await client.retry({})).toEqual({ retried: [], skipped: 2, refused: [] });
  },
);

test("a grant's prefix confines every query and every session, whatever is asked for", async () => {
  const { host } = await twoTenants();
  const client = clientUnder(host, () => ({ prefix: "acme/", mayOperate: true }));
  for (const prefix of [undefined, "", "ac", "acme/"]) {
    expect(sessionsOf((await client.findRuns({ prefix })).runs)).toEqual(["acme/1", "acme/2"]);
    expect((await client.sessions({ prefix })).sessions.map(({ id }) => id)).toEqual(["acme/1", "acme/2"]);
    expect((await client.spend({ prefix })).total.cost.total).toBe(1);
  }
  expect(sessionsOf((await client.findRuns({ prefix: "acme/2" })).runs)).toEqual(["acme/2"]);
  expect((await client.findRuns({ actor: "zeta/1@mail" })).runs).toEqual([]);
  for (const method of ["findRuns", "spend", "retry", "sessions"])
    await expect(client[method]({ prefix: "zeta/" })).rejects.toMatchObject(FORBIDDEN);
  for (const id of ["zeta/1", "acme"]) {
    await expect(client.session(id)).rejects.toMatchObject(FORBIDDEN);
    await expect(client.send(id, "hi")).rejects.toMatchObject(FORBIDDEN);
  }
  expect(sessionsOf((await client.retry({})).retried)).toEqual(["acme/2"]);
  expect(await client.info()).toEqual({ readOnly: false });
});

test("without a prefix no answer shows runs, and without mayOperate none sums or retries", async () => {
  const { host } = await twoTenants();
  for (const verdict of [true, { actor: "ann" }, { mayOperate: true }])
    for (const method of ["findRuns", "spend", "retry"])
      await expect(clientUnder(host, () => verdict)[method]({ prefix: "acme/" })).rejects.toMatchObject(
        FORBIDDEN,
      );
  const tenant = clientUnder(host, () => ({ prefix: "acme/" }));
  const [{ runId }] = (await tenant.findRuns({ status: "failed" })).runs;
  await expect(tenant.spend()).rejects.toMatchObject(FORBIDDEN);
  await expect(tenant.retry({})).rejects.toMatchObject(FORBIDDEN);
  await expect(tenant.continue("acme/2", { failedRun: runId })).rejects.toMatchObject(FORBIDDEN);
});

test("authorize is told the actor that is asked about, and a tenant that it failed to look up sees nothing", async () => {
  const { host } = await twoTenants();
  const own = clientUnder(host, (_, { actor }) => actor === "zeta/1@mail" && { prefix: "" });
  expect(sessionsOf((await own.findRuns({ actor: "zeta/1@mail" })).runs)).toEqual(["zeta/1"]);
  await expect(own.findRuns()).rejects.toMatchObject(FORBIDDEN);
  const lost = clientUnder(host, () => ({ prefix: undefined, mayOperate: true }));
  await expect(lost.findRuns()).rejects.toMatchObject({ status: 500 });
  await expect(lost.session("acme/1")).rejects.toMatchObject({ status: 500 });
});

test("a query that is not valid is a 400, and retries nothing", async () => {
  const { client, request } = await twoTenants();
  const queries = [
    "runs?status=lost",
    "runs?since=",
    "runs?since=today",
    "runs?cursor=x",
    "spend?groupBy=week",
  ];
  for (const query of queries) expect([query, (await request(`/api/${query}`)).status]).toEqual([query, 400]);
  await expect(client.retry({ since: new Date("never") })).rejects.toMatchObject({ status: 400 });
  expect((await client.findRuns()).runs).toHaveLength(4);
});

test("a fault that refuses a retry goes to the log, and not to the caller", async () => {
  const { host, repo } = await twoTenants();
  await host.close();
  const agent = () => Promise.reject(new Error("No route to db.internal"));
  const broken = createHost({ repo, agent, onError: () => {} });
  const { client, errors } = await served([], { wrap: () => broken });
  onTestFinished(() => broken.close());
  const { refused } = await client.retry({ prefix: "acme/" });
  expect(refused).toMatchObject([{ sessionId: "acme/2", error: { name: "ServerError" } }]);
  expect(JSON.stringify(refused)).not.toContain("db.internal");
  expect(String(errors)).toContain("db.internal");
});

test("a refusal does not tell a confined caller whether another tenant has a call", async () => {
  const { host } = await served([calls("pick")], {
    agent: { tools: [external("pick", { external: "client" })] },
  });
  await host.send("zeta/1", "hi");
  const waitOf = async () => (await clientUnder(host, () => true).session("zeta/1")).waits[0];
  await expect.poll(waitOf).toBeDefined();
  const { invocationId } = await waitOf();
  for (const verdict of [{ prefix: "acme/" }, false]) {
    const refusalOf = (id) =>
      clientUnder(host, () => verdict)
        .resolve("zeta/1", id, "red")
        .catch(({ status, message }) => [status, message]);
    expect(await refusalOf(invocationId)).toEqual([403, (await refusalOf("none"))[1]]);
  }
});
