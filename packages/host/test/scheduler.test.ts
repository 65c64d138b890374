import { AgentHarness, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { DUE_PREFIX, INDEX_NAMESPACE, StoreFailed, unwrap } from "@keelson/session";
import { describe, expect, test, vi } from "vitest";
import { BACKENDS, gate, obedient, tool, until } from "../../runtime/test/support.ts";
import { hosting, send } from "./support.ts";

const HOUR_MS = 3_600_000;
const gated = (name, more) => tool(name, () => "paid", { approval: true, ...more });

/** Works on a session as another process would. */
async function elsewhere(site, id, options, work) {
  const session = await site.repo.open(id, { create: true });
  const { harness } = await AgentHarness.create({
    session,
    models: scriptedModels(obedient),
    clock: site.clock,
    ...options,
  });
  await work(harness);
  await harness.close();
  site.opened = [];
}

async function recordsOf(site, id) {
  const records = [];
  for await (const record of site.repo.export(id)) records.push(record);
  return records;
}

/** Format 1 had no index, and no count of queued items in a lane's head. */
function asFormat1(record) {
  if (record.namespace === INDEX_NAMESPACE) return [];
  return record.namespace === "keelson.lane"
    ? { ...record, value: { ...record.value, queued: undefined } }
    : record;
}

async function scans(site, count) {
  for (let scan = 0; scan < count; scan++) {
    await site.timerIn(5000);
    await site.clock.advance(5000);
  }
  await site.timerIn(5000);
}

describe.each(BACKENDS)("a host's scheduler on %s", (backend) => {
  test("opens none of the sessions that wait, keeps one timer for them all, and wakes each when it is due", async () => {
    const site = await hosting(backend);
    const options = { tools: [gated("pay"), gated("hold", { approvalTimeoutMs: HOUR_MS })] };
    const counts = backend === "memory" ? { pay: 2000, hold: 300 } : { pay: 30, hold: 10 };
    for (const [name, count] of Object.entries(counts)) {
      await elsewhere(site, `${name}0`, options, (harness) => harness.prompt(`call ${name}`));
      const records = await recordsOf(site, `${name}0`);
      for (let index = 1; index < count; index++) await site.repo.import(`${name}${index}`, records);
    }
    site.viewed = [];
    const dueAt = site.clock.now() + HOUR_MS;
    site.start({ options, concurrency: 7, scanMs: HOUR_MS * 0.4 });
    for (let scan = 0; scan < 2; scan++) {
      await site.timerIn(HOUR_MS * 0.4);
      await site.clock.advance(HOUR_MS * 0.4);
    }
    await site.timerIn(HOUR_MS * 0.4);
    expect([site.opened, site.viewed]).toEqual([[], []]);
    expect(site.clock.timers).toEqual([dueAt, dueAt + HOUR_MS * 0.2]);

    await site.clock.advance(HOUR_MS * 0.2);
    await until(() => expect(site.results).toHaveLength(counts.hold));
    expect(site.opened.filter((id) => id.startsWith("hold"))).toHaveLength(counts.hold);
    expect(site.opened).toHaveLength(counts.hold);
    expect(site.mostOpen).toBeLessThan(30);
  });

  test("opens a session from before the index once, and never again while it waits", async () => {
    const site = await hosting(backend);
    const sub = subagent({ name: "sub", description: "sub", systemPrompt: "", tools: [gated("sub_tool")] });
    const options = { tools: [gated("pay"), sub] };
    for (const name of ["pay", "sub"]) {
      await elsewhere(site, "source", options, (harness) => harness.prompt(`call ${name}`));
      const records = await recordsOf(site, "source");
      await site.repo.delete("source");
      await site.repo.import(name, records.flatMap(asFormat1));
    }
    expect(await site.repo.scanIndex({ prefix: DUE_PREFIX })).toHaveLength(3);
    site.start({ options });
    await until(async () => expect(await site.repo.scanIndex({ prefix: DUE_PREFIX })).toEqual([]));
    await site.allClosed();
    await scans(site, 3);
    expect([site.opened.sort(), site.errors]).toEqual([["pay", "sub"], []]);
  });

  test("leaves a blocked session to its backoff, unless another process changes it", async () => {
    const site = await hosting(backend);
    await elsewhere(site, "s", { tools: [gated("pay")] }, async (harness) => {
      await harness.approve(unwrap(await harness.prompt("call pay")).approvals[0].invocationId);
    });
    site.start({ idleMs: 0, scanMs: 5000 });
    for (const waitMs of [1000, 2000, 4000, 8000, 16_000]) {
      await site.timerIn(waitMs);
      await site.allClosed();
      await site.clock.advance(waitMs);
    }
    await site.timerIn(32_000);
    await site.allClosed();
    expect(site.opened).toHaveLength(6);
    const errors = site.errors.map(({ error }) => error.name);
    expect(errors).toEqual(Array(6).fill("MissingIdentities"));

    await elsewhere(site, "s", {}, async (harness) =>
      harness.requestAbort((await harness.inspectExecution()).operation.id),
    );
    // The backoff, the next scan and the follower's next poll.
    await until(() => expect(site.clock.timers).toHaveLength(3));
    await site.clock.advance(5000);
    await until(() => expect(site.results).toMatchObject([{ kind: "aborted" }]));
  });
});

test("a host with no onResult does not open a session for its outbox", async () => {
  const site = await hosting();
  await elsewhere(site, "s", { outbox: true }, (harness) => harness.prompt("hi"));
  const first = site.start({ onResult: undefined });
  await scans(site, 2);
  expect(site.opened).toEqual([]);
  await first.close();
  site.start();
  await until(() => expect(site.results).toMatchObject([{ sessionId: "s" }]));
});

test("a host with no onResult reads one page of the outboxes, and keeps no session in mind for one", async () => {
  const site = await hosting();
  await elsewhere(site, "s", { outbox: true }, (harness) => harness.prompt("hi"));
  const records = await recordsOf(site, "s");
  for (let index = 0; index < 1000; index++) await site.repo.import(`s${index}`, records);
  const options = { tools: [gated("pay", { approvalTimeoutMs: 1000 })] };
  await elsewhere(site, "timed", options, (harness) => harness.prompt("call pay"));
  const scanIndex = vi.spyOn(site.store, "scanIndex");
  const host = site.start({ options, onResult: undefined, idleMs: 0 });
  await site.timerIn(1000);
  await site.timerIn(5000);
  expect(scanIndex.mock.settledResults.map(({ value }) => value.length)).toEqual([256, 1]);

  await (await send(host, "s", "hi")).answer();
  await site.allClosed();
  const revisions = vi.spyOn(site.store, "revisions");
  await scans(site, 1);
  expect([site.opened, revisions.mock.calls]).toEqual([["s", "timed"], []]);
});

test("a watcher hears of another process's change while due sessions wait for a slot", async () => {
  const site = await hosting();
  await elsewhere(site, "watched", {}, (harness) => harness.prompt("hi"));
  const host = site.start({ script: () => gate(), concurrency: 1 });
  const heard = [];
  (await host.watch("watched")).start(({ snapshot }) => heard.push(snapshot.transcript.length));
  await send(host, "working", "hi");
  await send(host, "queued", "hi");
  await site.timerIn(5000);
  await site.clock.advance(5000);
  await elsewhere(site, "watched", {}, (harness) => harness.prompt("again"));
  await site.clock.advance(5000);
  await until(() => expect(heard).toEqual([4]));
  expect(host.models.requests).toHaveLength(1);
});

test("a wake that finds the index unreadable is reported, and made up for by the next scan", async () => {
  const site = await hosting();
  const options = { tools: [gated("pay", { approvalTimeoutMs: 1000 })] };
  await elsewhere(site, "s", options, (harness) => harness.prompt("call pay"));
  site.start({ options });
  await site.timerIn(1000);
  const { scanIndex } = site.store;
  site.store.scanIndex = () => Promise.reject(new StoreFailed("the store", new Error("down")));
  await site.clock.advance(1000);
  expect([site.opened, site.errors]).toMatchObject([[], [{ error: { name: "StoreFailed" } }]]);
  site.store.scanIndex = scanIndex;
  await site.clock.advance(4000);
  await until(() => expect(site.results).toHaveLength(1));
});

test("one slow scan puts off no other, and scans that stay slow take a twentieth of the time", async () => {
  const site = await hosting();
  const slow = [];
  site.store.scanIndex = () => slow[slow.push(gate()) - 1];
  site.start();
  for (const [index, restMs] of [5000, 40_000, 40_000].entries()) {
    if (index > 0) await site.clock.advance(site.clock.timers[0] - site.clock.now());
    await until(() => expect(slow).toHaveLength(index + 1));
    await site.clock.advance(2000);
    slow[index].resolve([]);
    await site.timerIn(restMs);
  }
});
