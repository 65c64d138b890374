import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { NotErased, SessionNotFound, StoreFailed, unwrap } from "@keelson/session";
import { expect, test, vi } from "vitest";
import { gate, obedient } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

const HOUR_MS = 3_600_000;
const OUTAGE = new StoreFailed("the store", new Error("down"));

/** Leaves a message in a session, as another process would. */
async function leave({ repo, clock }, id, { notBefore, model } = {}) {
  const session = await repo.open(id, { create: true });
  const models = scriptedModels([], { model });
  const { harness } = await AgentHarness.create({ session, clock, models });
  if (model) await harness.setModel(models.defaultModel);
  unwrap(await harness.send("hi", { drive: false, notBefore }));
  await harness.close();
}

test("a store is migrated before its first scan, again if that fails, and then never", async () => {
  const site = await hosting();
  const migrate = vi.spyOn(site.repo, "migrate").mockRejectedValueOnce(OUTAGE);
  await leave(site, "s");
  site.start({ scanMs: 100 });
  await site.clock.advance(99);
  expect([site.errors, site.results]).toEqual([[{ error: OUTAGE }], []]);
  await site.clock.advance(201);
  expect([migrate.mock.calls.length, site.results.length]).toEqual([2, 1]);
});

test.each([
  ["gives rows", (held, rows) => held.resolve(rows)],
  ["fails", (held) => held.reject(OUTAGE)],
])("a scan that %s after its host has closed leads to nothing", async (_, end) => {
  const site = await hosting();
  await leave(site, "due");
  await leave(site, "later", { notBefore: site.clock.now() + 1000 });
  const [held, rows] = [gate(), await site.repo.scanIndex({ prefix: "due/" })];
  vi.spyOn(site.repo, "scanIndex").mockReturnValueOnce(held);
  const host = site.start();
  await site.clock.advance(0);
  await host.close();
  end(held, rows);
  await site.clock.advance(0);
  expect([site.results, site.errors, site.clock.timers]).toEqual([[], [], []]);
});

test.each([
  [1000, []],
  [1001, ["first", "soon"]],
])("a timer that rings %i ms early has %j look at their waits", async (earlyMs, looked) => {
  const site = await hosting();
  const start = site.clock.now();
  const waits = { first: 10_000, soon: 310_000, far: 310_001 };
  for (const id in waits) await leave(site, id, { notBefore: start + waits[id] });
  let setBackMs = 0;
  site.start({ clock: { ...site.clock, now: () => site.clock.now() - setBackMs }, scanMs: HOUR_MS });
  await site.clock.advance(9999);
  [setBackMs, site.opened] = [earlyMs, []];
  await site.clock.advance(1);
  expect([site.opened, site.results]).toEqual([looked, []]);
});

test("a session that cannot be opened backs off longer each time, whatever the scans find, until it runs", async () => {
  const site = await hosting();
  const start = site.clock.now();
  await leave(site, "s");
  const askedAt = [];
  const agent = () => {
    askedAt.push(site.clock.now() - start);
    if (askedAt.length !== 4) throw new Error("No key.");
    return { models: scriptedModels(obedient) };
  };
  site.start({ agent, scanMs: 500, idleMs: 0 });
  await site.clock.advance(7000);
  expect([askedAt.splice(0, 4), site.results.length]).toEqual([[0, 1000, 3000, 7000], 1]);
  await leave(site, "s");
  await site.clock.advance(1500);
  expect(askedAt).toEqual([7500, 8500]);
});

test.each(["close", "delete"])("%s ends a session's backoff", async (end) => {
  const site = await hosting();
  await leave(site, "s");
  const host = site.start({ agent: () => Promise.reject(new Error("No key.")), scanMs: HOUR_MS });
  await site.clock.advance(0);
  const soon = () => site.clock.timers.filter((at) => at < site.clock.now() + HOUR_MS);
  expect(soon()).toEqual([site.clock.now() + 1000]);
  await (end === "close" ? host.close() : host.delete("s"));
  expect([soon(), site.errors.length]).toEqual([[], 1]);
});

test.each([
  ["has taken effect ends the session's watches", new NotErased(), new SessionNotFound("s", "deleted")],
  ["has not leaves them", OUTAGE, undefined],
])("a delete that fails but %s", async (_, error, reason) => {
  const site = await hosting();
  const host = site.start();
  await (await send(host, "s", "hi")).answer();
  const watch = await host.watch("s");
  vi.spyOn(site.store, "delete").mockRejectedValueOnce(error);
  await expect(host.delete("s")).rejects.toBe(error);
  await site.clock.advance(0);
  watch.unsubscribe();
  expect(await watch.ended).toEqual(reason);
});

test("a burst of calls claims sixteen sessions at a time, and a hundred work at once", async () => {
  const site = await hosting();
  const [claims, work] = [gate(), gate()];
  const open = site.store.open.bind(site.store);
  const opens = vi
    .spyOn(site.store, "open")
    .mockImplementation((...args) => claims.then(() => open(...args)));
  const [host, job] = [site.start(), vi.fn(() => work)];
  const used = Array.from({ length: 101 }, (_, id) => host.use(`s${id}`, job));
  await site.clock.advance(0);
  expect(opens).toHaveBeenCalledTimes(16);
  claims.resolve();
  await site.clock.advance(0);
  expect(job).toHaveBeenCalledTimes(100);
  work.resolve();
  await Promise.all(used);
});

test("a closed session shows the model that its run lacked when it was last driven", async () => {
  const site = await hosting();
  await leave(site, "s", { model: { provider: "gone", id: "m" } });
  const host = site.start({ idleMs: 0 });
  await site.clock.advance(0);
  expect([...site.open]).toEqual([]);
  expect((await snapshotOf(host, "s")).operation.missing).toEqual({ model: "gone/m", tools: [] });
});
