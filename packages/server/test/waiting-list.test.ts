import { createHandler } from "@keelson/server";
import { createClient } from "@keelson/server/client";
import { subagent } from "keelson";
import { expect, test, vi } from "vitest";
import { usePostgres } from "../../storage-postgres/test/setup.ts";
import { clientUnder, DAY, external, served, tool, waiting } from "./support.ts";

const { postgres } = usePostgres("a cluster's list of waits");
const FORBIDDEN = { status: 403 };
const refund = tool("refund", () => "Paid", { approval: true, approvalTimeoutMs: DAY });
const tools = [
  refund,
  external("ask"),
  external("ship", { approval: true }),
  external("hurried", { timeoutMs: 1 }),
  external("patient", { interruptible: true }),
  tool("nap", (_, call) => call.sleep("nap", DAY), { replay: "safe" }),
  subagent({ name: "clerk", description: "Refunds", tools: [refund] }),
];
/** The first message names the tools to call. */
const script = ({ messages }) => {
  if (messages.length > 1) return "Done";
  const names = (messages[0].content[0].text ?? messages[0].content).split(" ");
  return { toolCalls: names.map((name) => ({ name, args: { task: "refund" } })) };
};
const rows = ({ waits }) => waits.map(({ sessionId, toolName, kind }) => `${sessionId} ${toolName ?? kind}`);

async function asked(messages, options) {
  const world = await served(script, { agent: { tools }, ...options });
  for (const [id, message] of Object.entries(messages)) {
    await world.host.send(id, message, { actor: `${id}@mail` });
    await waiting(world.client, id);
  }
  return world;
}

test.each([["a host", {}], ...(postgres ? [["a cluster", { postgresUrl: postgres.url }]] : [])])(
  "%s and its bare store list every question once, the oldest first, until it is answered",
  async (_, options) => {
    const { client, repo } = await asked({ z: "refund ask", n: "nap", a: "clerk" }, options);
    const handler = createHandler({ repo, authorize: () => ({ prefix: "" }) });
    const fetch = (url, init) => handler(new Request(url, init));
    const all = await client.waits();
    expect(await createClient({ url: "http://app.test/api", fetch }).waits()).toEqual(all);
    expect(rows(all)).toEqual(["z refund", "z ask", "a refund"]);
    const [first, second, third] = all.waits;
    expect(first).toMatchObject({ lane: "main", actor: "z@mail", args: { task: "refund" } });
    expect(first.until - first.askedAt).toBeGreaterThanOrEqual(DAY);
    expect(third).toMatchObject({ lane: expect.stringContaining("clerk/"), actor: "a@mail" });

    const brief = await client.waits({ brief: true, limit: 2 });
    expect(rows(brief)).toEqual(["z approval", "z external"]);
    expect(JSON.stringify(brief)).not.toMatch(/refund|mail/);
    await client.approve("z", first.invocationId);
    await client.resolve("z", second.invocationId, "Red");
    expect(await client.waits({ cursor: brief.cursor })).toEqual({ waits: [third] });
    expect(await client.waits()).toEqual({ waits: [third] });
  },
);

test("pages cover a tenant's questions once each, among few or many of the others'", async () => {
  const crowd = Array(700).fill("refund").join(" ");
  const { client } = await asked({ "zeta/1": crowd, "acme/2": "ask refund", "acme/1": "refund" });
  for (const [prefix, limit, count] of [
    ["acme/", 2, 3],
    ["zeta/", 300, 700],
    ["", 351, 703],
  ]) {
    const ids = [];
    let page = {};
    do {
      page = await client.waits({ prefix, limit, cursor: page.cursor });
      ids.push(...page.waits.map(({ invocationId }) => invocationId));
    } while (page.cursor);
    expect(ids).toHaveLength(count);
    expect(ids).toEqual([...new Set(ids)].sort());
  }
  for (const query of [{ cursor: "next" }, { limit: 0 }, { actor: "ann" }])
    await expect(client.waits(query)).rejects.toMatchObject({ status: 400 });
});

test("a caller needs a prefix, is held to it, and gets arguments only from sessions that it may read", async () => {
  const { host, client } = await asked({ "acme/1": "refund", "acme/secret": "ask", "zeta/1": "refund" });
  for (const verdict of [true, { mayDecide: true, mayOperate: true }])
    await expect(clientUnder(host, () => verdict).waits({ brief: true })).rejects.toMatchObject(FORBIDDEN);
  const tenant = clientUnder(host, (_, { sessionId }) => sessionId !== "acme/secret" && { prefix: "acme/" });
  expect(rows(await tenant.waits())).toEqual(["acme/1 refund"]);
  expect(rows(await tenant.waits({ brief: true }))).toEqual(["acme/1 approval", "acme/secret external"]);
  await expect(tenant.waits({ prefix: "zeta/" })).rejects.toMatchObject(FORBIDDEN);
  const [other] = (await client.waits({ prefix: "zeta/" })).waits;
  await expect(tenant.waitOutcome("zeta/1", other)).rejects.toMatchObject(FORBIDDEN);
});

test("a question's outcome says how it ended and who ended it, during its run and after", async () => {
  const { client, host } = await asked({ s: "refund ship ask refund", t: "patient" });
  const [held, ship, ask, last, patient] = (await client.waits()).waits;
  const shipping = { ...ship, kind: "external" };
  const outcomes = (...waits) => Promise.all(waits.map((wait) => client.waitOutcome(wait.sessionId, wait)));
  await client.approve("s", ship.invocationId, { by: "ann" });
  await client.resolve("s", ask.invocationId, "Red", { by: "bob" });
  await client.deny("s", last.invocationId, { by: "cat", reason: "No" });
  await expect.poll(async () => rows(await client.waits({ prefix: "s" }))).toEqual(["s refund", "s ship"]);
  const answered = [
    { status: "approved", by: "ann" },
    { status: "resolved", by: "bob" },
    { status: "denied", by: "cat", reason: "No" },
  ];
  const both = (status) => [...answered, { status }, { status }];
  expect(await outcomes(ship, ask, last, held, shipping)).toMatchObject(both("open"));
  await client.abort("s");
  expect(await outcomes(ship, ask, last, held, shipping)).toMatchObject(both("stopped"));
  await expect.poll(async () => (await client.session("s")).lanes[0].status).toBe("idle");
  expect(await outcomes(ship, ask, last, held, shipping)).toMatchObject(both("stopped"));

  await (await host.send("t", "Never mind", { actor: "t@mail" })).value.answer();
  await (await host.send("u", "hurried")).value.answer();
  const { id } = (await client.entries("u")).entries.find(({ external }) => external);
  const hurried = { sessionId: "u", kind: "external", invocationId: id };
  expect(await outcomes(patient, hurried)).toEqual([{ status: "interrupted" }, { status: "expired" }]);
  await expect(client.waitOutcome("t", held)).rejects.toMatchObject({ status: 404 });
});

test("a damaged session hides no other, and is named only to those who may read it", async () => {
  const { client, host, repo } = await asked({ damaged: "refund", whole: "ask" });
  const { open } = repo;
  vi.spyOn(repo, "open").mockImplementation((id, ...rest) =>
    id === "damaged" ? Promise.reject(new Error("Damaged")) : open.call(repo, id, ...rest),
  );
  const waits = [expect.objectContaining({ sessionId: "whole" })];
  expect(await client.waits()).toEqual({ waits, unreadable: ["damaged"] });
  const other = clientUnder(host, (_, { sessionId }) => sessionId !== "damaged" && { prefix: "" });
  expect(await other.waits()).toEqual({ waits });
});
