import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { BACKGROUND_CONTEXT, value, write } from "@keelson/session";
import { AgentHarness } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, onTestFinished, vi } from "vitest";
import { calls, tool } from "../../keelson/test/support.ts";
import { startProxy } from "./proxy.ts";
import { eventually, openRepo, usePostgres } from "./setup.ts";

// The log is then written out only when a commit asks for it, so a crash loses what was not synced.
const { postgres, test } = usePostgres("the ownership tests of the PostgreSQL store", {
  wal_writer_delay: "10s",
});
const APP = value<string>("app");
const LONG_LEASE = { leaseMs: 3_600_000 };

const commitWithoutSync = (session, text) =>
  session.mutate((commit) => commit([write.set(APP, text)], BACKGROUND_CONTEXT));

async function startHolder(url, leaseMs) {
  const child = spawn(process.execPath, [fileURLToPath(new URL("holder.mjs", import.meta.url))], {
    env: { STORE_URL: url, LEASE_MS: String(leaseMs) },
    stdio: ["pipe", "pipe", "inherit"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const lines = createInterface({ input: child.stdout });
  await once(lines, "line");
  const commit = async (text) => {
    child.stdin.write(`${text}\n`);
    return (await once(lines, "line"))[0];
  };
  return { child, commit };
}

test("a killed writer's session is free without waiting for its lease", async () => {
  const url = postgres.newUrl();
  const { child, commit } = await startHolder(url, LONG_LEASE.leaseMs);
  expect(await commit("first")).toBe("stored");
  const repo = await openRepo(url);
  await expect(repo.open("s")).rejects.toMatchObject({ name: "SessionInUse" });
  child.kill("SIGKILL");
  expect(await (await eventually(() => repo.open("s"))).getValue(APP)).toBe("first");
});

test("a paused writer loses its session with its lease, and then writes nothing", async () => {
  const url = postgres.newUrl();
  const { child, commit } = await startHolder(url, 500);
  expect(await commit("first")).toBe("stored");
  child.kill("SIGSTOP");
  const repo = await openRepo(url);
  // The new writer commits nothing and leaves, so the last seq is still the one that the old writer knows.
  await (await eventually(() => repo.open("s"))).close();
  child.kill("SIGCONT");
  expect(await commit("late")).toBe("OwnershipLost");
  expect(await (await repo.open("s")).getValue(APP)).toBe("first");
});

test("a writer that does nothing keeps renewing its lease", async () => {
  const url = postgres.newUrl();
  await (await openRepo(url, { leaseMs: 500 })).create({ id: "s" });
  const [{ now }] = await postgres.sql(url, "SELECT now()::text");
  const renewed = "SELECT FROM owners WHERE renewed_at > $1::timestamptz + 2 * lease";
  await eventually(async () => expect(await postgres.sql(url, renewed, [now])).toHaveLength(1));
});

test.each(["power", "process"])(
  "with durability %s, a tool does not start on a sync whose answer came after a takeover",
  async (durability) => {
    const url = postgres.newUrl();
    const proxy = await startProxy(url);
    const session = await (await openRepo(proxy.url, { leaseMs: 1000, durability })).create({ id: "s" });
    let runs = 0;
    const { harness } = await AgentHarness.create({
      session,
      models: scriptedModels([calls("pay"), "Paid."]),
      tools: [tool("pay", () => `${++runs}`)],
    });
    // The intent is stored by now. The next renewal that asks about the session is its sync.
    harness.events.on("tool_start", () => {
      proxy.onRequest = (request) => (request.includes('{"1"}') ? "hold" : undefined);
    });
    const prompted = harness.prompt("Pay").catch((error) => error);
    await eventually(() => expect(proxy.held).toHaveLength(1));

    const other = await openRepo(url);
    await eventually(() => other.open("s"));
    proxy.onRequest = () => undefined;
    proxy.held[0]();
    expect(await prompted).toMatchObject({ name: "HarnessFault", cause: { name: "OwnershipLost" } });
    expect(runs).toBe(0);
  },
);

test("a commit whose answer is lost faults the harness, is not repeated, and is there on reopening", async () => {
  const proxy = await startProxy(postgres.newUrl());
  const repo = await openRepo(proxy.url);
  const session = await repo.create({ id: "s" });
  const { harness } = await AgentHarness.create({ session, models: scriptedModels([]) });
  proxy.onRequest = (request) => (request.includes("only once") ? "drop" : undefined);
  await expect(harness.appendCustomEntry("only once")).rejects.toMatchObject({ name: "HarnessFault" });
  await harness.close();
  expect(proxy.sent.filter((request) => request.includes("only once"))).toHaveLength(1);
  expect(await (await repo.open("s")).scanEntries()).toMatchObject([{ customType: "only once" }]);
});

test("a claim whose answer is lost does not keep its session from others", async () => {
  const url = postgres.newUrl();
  const proxy = await startProxy(url);
  const repo = await openRepo(proxy.url, { leaseMs: 10_000 });
  const kept = await repo.create({ id: "kept" });
  proxy.onRequest = (request) => (request.includes("stray") ? "drop" : undefined);
  await expect(repo.create({ id: "stray" })).rejects.toMatchObject({ name: "StoreFailed" });
  const other = await openRepo(url);
  await eventually(() => other.open("stray"));
  await kept.setValue(APP, "still held");
});

test("a writer keeps its session through a restart of the server, and its commit waits for it", async () => {
  const url = postgres.newUrl();
  const session = await (await openRepo(url, LONG_LEASE)).create({ id: "s" });
  await postgres.server.stop();
  // The repo must have seen its connections end, or the commit would be sent on one and have no known outcome.
  await expect(postgres.sql(url, "SELECT")).rejects.toThrow();
  const stored = session.setValue(APP, "after");
  await postgres.server.start();
  await expect((await openRepo(url)).open("s")).rejects.toMatchObject({ name: "SessionInUse" });
  await stored;
  expect(await session.getValue(APP)).toBe("after");
});

test("a crash of the server keeps what was synced, and stops a writer that knew of more", async () => {
  const url = postgres.newUrl();
  const repo = await openRepo(url, LONG_LEASE);
  const sessions = [await repo.create({ id: "syncs" }), await repo.create({ id: "commits" })];
  for (const session of sessions) await session.setValue(APP, "synced");
  for (const session of sessions) await commitWithoutSync(session, "not synced");
  await postgres.server.stop("immediate");
  await postgres.server.start();
  const view = await repo.open("syncs", { readOnly: true });
  // The server may write its log out whenever it likes. If it did, nothing was lost and the writers go on.
  const found = await view.getValue(APP);
  expect(["synced", "not synced"]).toContain(found);
  if (found === "not synced") return sessions[0].sync();
  await expect(sessions[0].sync()).rejects.toMatchObject({ name: "OwnershipLost" });
  await expect(commitWithoutSync(sessions[1], "more")).rejects.toMatchObject({ name: "OwnershipLost" });
});

test("a repo whose lease was ended takes a new one for the next session", async () => {
  const url = postgres.newUrl();
  const repo = await openRepo(url);
  const first = await repo.create({ id: "s" });
  await postgres.sql(url, "DELETE FROM owners");
  const second = await repo.open("s");
  await expect(first.setValue(APP, "old")).rejects.toMatchObject({ name: "OwnershipLost" });
  await first.close();
  await second.setValue(APP, "new");
});

test("a commit is one round trip, however many writes it has", async () => {
  const proxy = await startProxy(postgres.newUrl());
  const session = await (await openRepo(proxy.url, LONG_LEASE)).create({ id: "s" });
  proxy.sent.length = 0;
  const writes = ["a", "b", "c"].map((key) => write.set(value("keelson.pending", key), 1));
  await session.mutate((commit) => commit(writes, BACKGROUND_CONTEXT));
  expect(proxy.sent).toHaveLength(1);
});

test("a writer whose connections all fall silent gives them up with its lease's, and goes on with new ones", async () => {
  const proxy = await startProxy(postgres.newUrl());
  const repo = await openRepo(proxy.url, { leaseMs: 60_000 });
  const [committing, syncing] = [await repo.create({ id: "a" }), await repo.create({ id: "b" })];
  await commitWithoutSync(syncing, "to be synced");
  const view = await repo.open("b", { readOnly: true });
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());

  proxy.onRequest = () => "hold";
  const outcomes = Promise.allSettled([
    commitWithoutSync(committing, "unanswered"),
    view.getValue(APP),
    syncing.sync(),
  ]);
  await eventually(() => expect(proxy.held).toHaveLength(3));
  proxy.onRequest = () => undefined;
  vi.advanceTimersByTime(60_000);
  vi.useRealTimers();

  expect((await outcomes).slice(0, 2)).toMatchObject(Array(2).fill({ reason: { name: "StoreFailed" } }));
  await committing.close();
  expect(await (await repo.open("a")).getValue(APP)).toBe("unanswered");
});
