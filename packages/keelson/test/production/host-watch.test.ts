import { AgentHarness, applyEvent, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { describe, expect, test } from "vitest";
import { BACKENDS, gate, lines } from "../support.ts";
import { hosting, send, snapshotOf, until } from "./support.ts";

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
