import { join } from "node:path";
import { jsonlRepo, memoryRepo, messageText, sqliteRepo, value } from "keelson";
import { fakeClock } from "keelson/testing";
import { expect, test, vi } from "vitest";
import { usePostgres } from "../../storage-postgres/test/setup.ts";
import {
  clientUnder,
  DAY,
  external,
  idle,
  pagesOf,
  served,
  tempDir,
  tool,
  until,
  waiting,
} from "./support.ts";

const { postgres } = usePostgres("a cluster's list of what is upcoming");
const safe = { replay: "safe" };
const either = (call) => ["paid", "void"].map((name) => call.waitFor(name, { timeoutMs: 3 * DAY }));
const tools = [
  tool("nap", (_, call) => call.sleep("settle", 2 * DAY), safe),
  tool("bill", (_, call) => Promise.race(either(call)), safe),
  tool("refund", () => "Paid", { approval: true, approvalTimeoutMs: 4 * DAY }),
  external("ask", { timeoutMs: 5 * DAY }),
  external("patient"),
  external("endless", { timeoutMs: Number.MAX_SAFE_INTEGER }),
];
/** A message that is a tool's name calls it. */
const script = ({ messages }) => {
  const name = messageText(messages.at(-1));
  if (name === "busy")
    return { error: { message: "Later", status: 429, retryable: true, retryAfterMs: DAY / 2 } };
  return tools.some((each) => each.name === name) ? { toolCalls: [{ name, args: {} }] } : "Done";
};
const rows = ({ upcoming }) => upcoming.map(({ sessionId, kind }) => `${sessionId} ${kind}`);
const yearly = (message) => ({ cron: `0 0 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`, message });

test.each([
  ["SQLite", async () => ({ repo: await sqliteRepo(join(tempDir(), "store.db")) })],
  ["JSON Lines", async () => ({ repo: await jsonlRepo(tempDir()) })],
  ...(postgres ? [["a cluster", async () => ({ postgresUrl: postgres.url })]] : []),
])("on %s, timers and timed waits are listed soonest first, until they end", async (_, options) => {
  const { client, repo } = await served(script, { agent: { tools }, ...(await options()) });
  const { nextAt } = await client.schedule("reports", "year", { ...yearly("x".repeat(5000)), lane: "side" });
  const notBefore = Date.now() + DAY;
  const { entryId } = await client.send("later", "Ask again", { notBefore });
  for (const name of ["ask", "refund", "bill", "nap", "patient", "endless"]) {
    await client.send(name, name);
    await waiting(client, name);
  }
  await client.send("busy", "busy");
  await until(client, "busy", ({ operation }) => operation?.retry);

  const { upcoming, cursor } = await client.upcoming();
  const [{ until: wakesAt }] = await waiting(client, "nap");
  // The two waits of `bill` share a row if they began in the same millisecond.
  const byName = upcoming.flatMap((item) => item.names?.map((name) => ({ ...item, names: [name] })) ?? item);
  expect(byName).toMatchObject([
    { kind: "delayed", sessionId: "later", lane: "main", at: notBefore, entryId, preview: "Ask again" },
    { kind: "sleep", sessionId: "nap", at: wakesAt, names: ["settle"] },
    { kind: "timeout", sessionId: "bill", wait: "signal", names: ["paid"] },
    { kind: "timeout", sessionId: "bill", wait: "signal", names: ["void"] },
    { kind: "timeout", sessionId: "refund", wait: "approval", names: ["refund"] },
    { kind: "timeout", sessionId: "ask", wait: "external", names: ["ask"] },
    {
      kind: "schedule",
      lane: "side",
      at: nextAt,
      name: "year",
      timezone: "UTC",
      preview: `${"x".repeat(200)}…`,
    },
  ]);
  expect([cursor, upcoming.filter(({ heldBy }) => heldBy)]).toEqual([undefined, []]);
  expect(rows(await client.upcoming({ kind: "sleep" }))).toEqual(["nap sleep"]);

  await client.cancelQueued("later", entryId);
  await client.unschedule("reports", "year");
  await client.abort("nap");
  await client.signal("bill", "paid");
  await client.approve("refund", byName[4].invocationId);
  await client.delete("ask");
  for (const id of ["nap", "bill", "refund"]) await until(client, id, idle);
  expect(await repo.scanIndex({ prefix: "upcoming/" })).toEqual([]);
});

test("a page opens only its own sessions, for a tenant too, and the pages have each timer once", async () => {
  const { client, host, repo } = await served(script);
  const at = Date.now() + DAY;
  for (let count = 0; count < 60; count++) {
    const id = `${count % 10 === 0 ? "acme" : "globex"}/${count % 40}`;
    await client.send(id, `${count}`, {
      notBefore: at + Math.floor(count / 3),
      lane: count % 2 ? 'a/"b' : "main",
    });
  }
  const acme = clientUnder(host, () => ({ prefix: "acme/", mayOperate: true }));
  const open = vi.spyOn(repo, "open");
  for (const [caller, count] of [
    [client, 60],
    [acme, 6],
  ]) {
    const pages = await pagesOf(async (cursor) => {
      open.mockClear();
      const page = await caller.upcoming({ limit: 4, cursor });
      const opened = open.mock.calls.flatMap(([id, options]) => (options?.readOnly ? id : []));
      expect(opened).toEqual([...new Set(page.upcoming.map(({ sessionId }) => sessionId))]);
      return page;
    });
    const paged = pages.flatMap(({ upcoming }) => upcoming);
    expect(new Set(paged.map(({ preview }) => preview)).size).toBe(count);
    expect(paged).toEqual((await caller.upcoming({ limit: 100 })).upcoming.toSorted((a, b) => a.at - b.at));
  }
});

test("it is for operators, of the sessions that they may read, and refuses a bad query", async () => {
  const { client, host } = await served(script);
  for (const id of ["acme/1", "acme/private", "globex/1"]) await client.schedule(id, "year", yearly("Go"));
  for (const grant of [true, { prefix: "" }, { mayOperate: true }])
    await expect(clientUnder(host, () => grant).upcoming()).rejects.toMatchObject({ status: 403 });
  const acme = clientUnder(
    host,
    (_, { sessionId }) => sessionId !== "acme/private" && { prefix: "acme/", mayOperate: true },
  );
  expect(rows(await acme.upcoming())).toEqual(["acme/1 schedule"]);
  await expect(acme.upcoming({ prefix: "globex/" })).rejects.toMatchObject({ status: 403 });
  await expect(client.upcoming({ kind: "retry" })).rejects.toThrow(/Use one of schedule, delayed/);
  for (const cursor of ["x", "7", "[1]"])
    await expect(client.upcoming({ cursor })).rejects.toThrow(/cursor is not one/);
});

test("a timer that no host will deliver is listed with the reason, and a damaged session hides no other", async () => {
  const repo = await memoryRepo();
  const killer = await repo.create({ id: "killer" });
  await killer.setValue(value("keelson.exits"), { count: 6, alone: 2 });
  await killer.close();
  const clock = fakeClock(Date.now());
  const { client, host } = await served(script, { agent: { tools }, repo, clock });
  await client.send("killer", "Go", { notBefore: Date.now() + DAY / 2 });
  await client.schedule("stuck", "daily", { cron: "0 0 * * *", message: "patient" });
  await clock.advance(DAY);
  await waiting(client, "stuck");
  expect((await client.upcoming()).upcoming).toMatchObject([
    { sessionId: "killer", heldBy: "set_aside" },
    { sessionId: "stuck", heldBy: "unanswered" },
  ]);

  const { open } = repo;
  vi.spyOn(repo, "open").mockImplementation((id, ...rest) =>
    id === "killer" ? Promise.reject(new Error("Damaged")) : open.call(repo, id, ...rest),
  );
  expect(await client.upcoming()).toMatchObject({
    upcoming: [{ sessionId: "stuck" }],
    unreadable: ["killer"],
  });
  const other = clientUnder(
    host,
    (_, { sessionId }) => sessionId !== "killer" && { prefix: "", mayOperate: true },
  );
  expect(await other.upcoming()).not.toHaveProperty("unreadable");
});
