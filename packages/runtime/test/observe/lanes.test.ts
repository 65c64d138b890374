import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { laneHead, list, unwrap, value } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, gate, history, lines, nextEvent, tool, world } from "../support.ts";
import { hasSettled, holdCommit, record, recordHooks, settle, snapshotOf } from "./helpers.ts";

describe.each(BACKENDS)("lanes on %s", (backend) => {
  test("callers that race for a name get one lane, one commit and one event", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const at = unwrap(await harness.appendMessage("Shared")).entryId;
    const events = record(harness);
    w.log = [];
    const lanes = await Promise.all([
      harness.lane("x", { at }),
      harness.lane("x"),
      harness.lane("x", { at: "other" }),
    ]);
    expect(new Set([...lanes, await harness.lane("x")]).size).toBe(1);
    expect(w.commits).toHaveLength(1);
    expect(events).toStrictEqual([{ type: "lane_created", lane: "x", at }]);
    expect(await history(lanes[0])).toEqual(["user: Shared"]);
    expect(await history(await harness.lane("empty"))).toEqual([]);
    expect(await harness.lane("main")).toBe(harness);
  });

  test("listeners of lane_created find it stored and usable, and creation waits for them", async () => {
    const { harness, session } = await world(backend).open();
    const seen = gate();
    const slow = gate();
    harness.events.on("lane_created", async ({ lane }) => {
      seen.resolve([(await harness.lane(lane)).name, await session.getValue(laneHead(lane))]);
      await slow;
    });
    const created = harness.lane("x");
    expect(await seen).toEqual(["x", { tipId: null, queued: 0 }]);
    expect(await hasSettled(created)).toBe(false);
    slow.resolve();
    await created;
  });

  test("a creation that is refused or fails publishes nothing", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const events = record(harness);
    await expect(harness.lane("")).rejects.toMatchObject({ name: "InvalidInput" });
    await expect(harness.lane("x", { at: "nowhere" })).rejects.toMatchObject({ name: "EntryNotFound" });
    expect(await harness.lanes()).toMatchObject([{ name: "main" }]);
    const commit = holdCommit(w);
    const created = harness.lane("x");
    await commit.reached;
    commit.fail(new Error("Disk full"));
    await expect(created).rejects.toMatchObject({ name: "HarnessFault" });
    await settle();
    expect(events).toMatchObject([{ type: "fault" }]);
    expect(await (await w.open()).harness.lanes()).toHaveLength(1);
  });

  test("a creation that has begun wins over close, and gives a closed lane", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const events = record(harness);
    const commit = holdCommit(w);
    const created = harness.lane("x");
    await commit.reached;
    const closed = harness.close();
    commit.release();
    expect((await (await created).prompt("Go")).error.name).toBe("Closed");
    await closed;
    expect(events).toEqual([]);
    expect(await (await w.open()).harness.lanes()).toMatchObject([{ name: "main" }, { name: "x" }]);
  });

  test("lanes run at once over shared history, which they share in memory after a restart too", async () => {
    const w = world(backend);
    const both = gate();
    const script = (request, index) => {
      if (index === 1) both.resolve();
      return both.then(() => lines(request.messages).join());
    };
    let { harness } = await w.open(script);
    const at = unwrap(await harness.appendMessage("Shared")).entryId;
    const names = ["a", 'a"/b', "__proto__"];
    await Promise.all(names.map(async (name) => (await harness.lane(name, { at })).prompt(name)));
    for (const restart of [false, true]) {
      if (restart) ({ harness } = await w.open());
      const [shared] = (await snapshotOf(harness)).transcript;
      for (const name of names) {
        const lane = await harness.lane(name);
        expect(await history(lane)).toEqual([
          "user: Shared",
          `user: ${name}`,
          `assistant: user: Shared,user: ${name}`,
        ]);
        expect((await snapshotOf(lane)).transcript[0]).toBe(shared);
      }
    }
  });

  test("a lane follows the harness until it pins a setting, and a pin outlives new options", async () => {
    const w = world(backend);
    const models = ["one", "two", "three"].map((id) => ({ ...scriptedModels([]).defaultModel, id }));
    const port = scriptedModels(() => "Done", { models });
    const tools = ["a", "b", "c"].map((name) => tool(name, () => ""));
    const first = await w.open(port, { tools: tools.slice(0, 2) });
    const pinned = await first.harness.lane("pinned");
    await Promise.all([
      pinned.setModel(models[1]),
      pinned.setThinkingLevel("low"),
      pinned.setActiveTools(["b"]),
    ]);
    const { harness } = await w.open(port, { model: models[2], thinkingLevel: "high", tools });
    await harness.prompt("Go");
    await (await harness.lane("pinned")).prompt("Go");
    const sent = port.requests.map((request) => [
      request.model.id,
      request.thinkingLevel,
      request.tools.map(({ name }) => name),
    ]);
    expect(sent).toEqual([
      ["three", "high", ["a", "b", "c"]],
      ["two", "low", ["b"]],
    ]);
  });

  test("an application's values and lists work during a run, and survive a restart", async () => {
    const w = world(backend);
    const { harness } = await w.open([{ text: "Half", hang: true }]);
    const [plan, log] = [value("app.plan", "main"), list("app.log")];
    const streaming = nextEvent(harness, "message_update");
    void harness.prompt("Go");
    await streaming;
    await harness.session.setValue(plan, { step: 2 });
    for (const line of ["a", "b"]) await harness.session.appendList(log, line);
    const { session } = await w.open();
    expect(await session.getValue(plan)).toEqual({ step: 2 });
    expect(await session.readList(log)).toMatchObject([{ value: "a" }, { value: "b" }]);
  });

  test("a read-only harness shows an open run, and refuses to drive it before any hook runs", async () => {
    const w = world(backend);
    const { harness: writer, models } = await w.open();
    await writer.accept({ kind: "prompt", prompt: "Go" });
    const { harness } = await AgentHarness.create({
      session: await w.repo.open("s", { readOnly: true }),
      models,
    });
    const ran = recordHooks(harness);
    await expect(harness.resume()).rejects.toMatchObject({ name: "SessionReadOnly" });
    expect(await snapshotOf(harness)).toStrictEqual(await snapshotOf(writer));
    expect(ran).toEqual([]);
    await harness.close();
  });
});
