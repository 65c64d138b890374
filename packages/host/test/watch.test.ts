import { applyEvent } from "@keelson/core";
import { StoreFollower } from "@keelson/host";
import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { StoreFailed, unwrap } from "@keelson/session";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { BACKENDS, gate, lines, until } from "../../runtime/test/support.ts";
import { hosting, send, snapshotOf } from "./support.ts";

async function follow(host, sessionId, before) {
  const watch = await host.watch(sessionId);
  const view = { watch, snapshot: watch.snapshot, types: [] };
  watch.start(async (event) => {
    await before?.();
    view.types.push(event.type);
    view.snapshot = applyEvent(view.snapshot, event);
  });
  return view;
}

const shown = ({ snapshot }) => lines(snapshot.transcript.map(({ message }) => message));

describe.each(BACKENDS)("a host's watch on %s", (backend) => {
  test("creates nothing and takes no lock", async () => {
    const site = await hosting(backend);
    const host = site.start();
    await expect(host.watch("none")).rejects.toMatchObject({ name: "SessionNotFound" });
    await (await site.repo.create({ id: "s" })).close();
    expect(await snapshotOf(host, "s")).toMatchObject({ lane: "main", transcript: [] });
    await expect(host.watch("s", { lane: "x" })).rejects.toMatchObject({ name: "LaneNotFound" });
    expect(site.opened).toEqual(["s"]);
    await host.use("s", async (harness) => {
      await expect(host.watch("s", { lane: "x" })).rejects.toMatchObject({ name: "LaneNotFound" });
      expect(await harness.lanes()).toHaveLength(1);
    });
    expect(await site.repo.list()).toHaveLength(1);
  });

  test("follows its session through evictions, and ends with the host", async () => {
    const site = await hosting(backend);
    const host = site.start({ idleMs: 0 });
    await (await site.repo.create({ id: "s" })).close();
    const view = await follow(host, "s");
    for (const text of ["a", "b"]) {
      await (await send(host, "s", text)).answer();
      await site.allClosed();
    }
    await host.close();
    expect((await view.watch.ended).name).toBe("Closed");
    expect(shown(view)).toEqual(["user: a", "assistant: re: a", "user: b", "assistant: re: b"]);
    const turn = ["resync", "run_start", "message_update", "run_end"];
    expect(view.types.filter((type) => turn.includes(type))).toEqual([...turn, ...turn]);
  });

  test("with a tail has only the newest entries in each snapshot, and reads no others", async () => {
    const site = await hosting(backend);
    const host = site.start({ idleMs: 0 });
    for (let count = 0; count < 30; count++) await (await send(host, "s", `m${count}`)).answer();
    await site.allClosed();
    await expect(host.watch("s", { tail: 0 })).rejects.toMatchObject({ name: "InvalidInput" });
    const before = site.reads.rows;
    const watch = await host.watch("s", { tail: 2 });
    expect(site.reads.rows - before).toBeLessThan(30);
    expect([shown(watch), watch.snapshot.transcriptCut]).toEqual([["user: m29", "assistant: re: m29"], true]);
    const view = { snapshot: watch.snapshot };
    watch.start((event) => (view.snapshot = applyEvent(view.snapshot, event)));
    await (await send(host, "s", "last")).answer();
    await until(() => expect(shown(view).at(-1)).toBe("assistant: re: last"));
    expect(shown(view).length).toBeLessThanOrEqual(4);
  });

  test("shows what another writer does, and ends when the session is deleted", async () => {
    const site = await hosting(backend);
    const host = site.start();
    const session = await site.repo.create({ id: "s" });
    const { harness } = await AgentHarness.create({ session, models: scriptedModels(["hello"]) });
    const view = await follow(host, "s");
    unwrap(await harness.prompt("hi"));
    await site.timerIn(5000);
    await site.clock.advance(5000);
    await until(() => expect(shown(view)).toEqual(["user: hi", "assistant: hello"]));
    await harness.close();
    await site.repo.delete("s");
    await site.timerIn(5000);
    await site.clock.advance(5000);
    expect((await view.watch.ended).name).toBe("SessionNotFound");
  });
});

test("a stalled watcher holds nothing up, and catches up with one resync", async () => {
  const site = await hosting();
  const host = site.start({ script: [{ text: Array(20_000).fill("x") }], idleMs: 0 });
  await (await site.repo.create({ id: "s" })).close();
  const stall = gate();
  const view = await follow(host, "s", () => stall);
  await (await send(host, "s", "hi")).answer();
  await site.allClosed();
  stall.resolve();
  await until(() => expect(shown(view)).toEqual(["user: hi", `assistant: ${"x".repeat(20_000)}`]));
  expect(view.types).toEqual(["resync", "resync"]);
  view.watch.unsubscribe();
  expect(await view.watch.ended).toBeUndefined();
});

describe.each(BACKENDS)("the follower of a bare store on %s", (backend) => {
  async function watched(count) {
    const site = await hosting(backend);
    const report = (error) => site.errors.push(error);
    const follower = new StoreFollower({ repo: site.repo, clock: site.clock, pollMs: 200, report });
    const views = [];
    for (let index = 0; index < count; index++) {
      await (await site.repo.create({ id: `s${index}` })).close();
      views.push(await follow({ watch: (id) => follower.watch(id, "main") }, `s${index}`));
    }
    const poll = async () => {
      await site.timerIn(200);
      await site.clock.advance(200);
    };
    const write = async (id) => {
      const session = await site.repo.open(id);
      const { harness } = await AgentHarness.create({ session, models: scriptedModels(["hello"]) });
      unwrap(await harness.prompt("hi"));
      await harness.close();
    };
    return { site, views, poll, write };
  }

  test("opens none of 200 idle sessions, reads the one that changes, and has no timer once nobody watches", async () => {
    const { site, views, poll, write } = await watched(200);
    site.viewed = [];
    for (let polls = 0; polls < 5; polls++) await poll();
    await site.timerIn(200);
    expect([site.viewed, site.clock.timers.length]).toEqual([[], 1]);
    await write("s7");
    await poll();
    await until(() => expect(shown(views[7])).toEqual(["user: hi", "assistant: hello"]));
    expect(site.viewed).toEqual(["s7"]);
    await site.timerIn(200);
    for (const { watch } of views) watch.unsubscribe();
    await until(() => expect([site.clock.timers, site.errors]).toEqual([[], []]));
  });

  test.each(["revisions", "open"])(
    "reports an outage of %s once, and then shows what it missed",
    async (method) => {
      const { site, views, poll, write } = await watched(2);
      await write("s0");
      const working = site.store[method];
      site.store[method] = () => Promise.reject(new StoreFailed("the store", new Error("down")));
      for (let polls = 0; polls < 3; polls++) await poll();
      await site.timerIn(200);
      site.store[method] = working;
      await poll();
      await until(() => expect(shown(views[0])).toEqual(["user: hi", "assistant: hello"]));
      expect(site.errors).toMatchObject([{ name: "StoreFailed" }]);
    },
  );
});

test("one poll that stalls puts off no other, and two in a row do", async () => {
  const { repo, clock } = await hosting();
  await (await repo.create({ id: "s" })).close();
  let [elapsedMs, stallMs, polls] = [0, 0, 0];
  const now = vi.spyOn(performance, "now").mockImplementation(() => elapsedMs);
  onTestFinished(() => now.mockRestore());
  const stamps = async () => {
    polls++;
    elapsedMs += stallMs;
    return [{ revision: 0 }];
  };
  const follower = new StoreFollower({ repo, clock, stamps, pollMs: 200, report: expect.unreachable });
  await follower.watch("s", "main");
  [stallMs, polls] = [10_000, 0];
  for (const expected of [1, 2, 2]) {
    await clock.advance(200);
    expect(polls).toBe(expected);
  }
  await follower.close(new Error("Closed."));
});
