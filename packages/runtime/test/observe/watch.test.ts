import { applyEvent } from "@keelson/core";
import { subagent } from "@keelson/runtime";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, gate, nextEvent, tool, world } from "../support.ts";
import { distinctContext, follow, holdCommit, settle, snapshotOf, types } from "./helpers.ts";

const GO = { kind: "prompt", prompt: "Go" };

/** A watcher that takes its first event and then stalls until `go`. */
async function stalled(lane) {
  const watch = await lane.watch();
  const view = { snapshot: watch.snapshot, events: [], go: gate() };
  watch.start((event) => {
    view.events.push(event);
    view.snapshot = applyEvent(view.snapshot, event);
    return view.go;
  });
  return view;
}

describe.each(BACKENDS)("watch on %s", (backend) => {
  test("a watcher during a commit gets the old snapshot and the whole batch; one after it gets neither", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const commit = holdCommit(w);
    const context = distinctContext();
    const accepted = harness.accept(GO, context);
    await commit.reached;
    const before = await harness.watch(distinctContext());
    commit.release();
    await accepted;
    const after = follow(await harness.watch());
    expect(before.snapshot).toMatchObject({ transcript: [], operation: null });

    const buffered = follow(before);
    await settle();
    expect(types(buffered.events)).toEqual(["run_start", "message_start", "message_end", "entry_added"]);
    for (const heard of buffered.contexts) expect(heard).toBe(context);
    expect(buffered.snapshot).toStrictEqual(after.snapshot);
    expect(after.events).toEqual([]);
  });

  test("reads no storage, and what it gives cannot be changed", async () => {
    const w = world(backend);
    await (await w.open(["Done"])).harness.prompt("Go");
    const { harness } = await w.open();
    w.log = [];
    const snapshot = await snapshotOf(harness);
    await Promise.all([harness.inspectExecution(), harness.peekAction()]);
    expect(w.log).toEqual([]);
    // Idle lanes are not in memory, so a list of all lanes reads their heads, once.
    await Promise.all([harness.watchSession(), harness.lanes()]);
    await Promise.all([harness.watchSession(), harness.lanes()]);
    expect(w.log.map(({ method, args }) => `${method} ${args[0]}`)).toEqual(["scanValues keelson.lane"]);
    expect(() => snapshot.transcript.pop()).toThrow(TypeError);
    expect(() => snapshot.transcript[0].message.content.push("x")).toThrow(TypeError);
    expect(() => Object.assign(snapshot.lastResult, { kind: "failed" })).toThrow(TypeError);
    await harness.appendMessage("More");
    expect(snapshot.transcript).toHaveLength(2);
  });

  test("a client that drops after any event and attaches again ends with ABC", async () => {
    async function* text() {
      for (const piece of "ABC") yield settle().then(() => piece);
    }
    const { harness } = await world(backend).open([{ text: text() }]);
    const views = [];
    const shown = new Set();
    harness.events.on("*", async () => {
      const view = follow(await harness.watch());
      const partial = view.snapshot.operation?.streamingMessage;
      if (partial) shown.add(messageText(partial));
      views.push(view);
    });
    await harness.prompt("Go");
    await settle();
    expect([...shown]).toEqual(["A", "AB", "ABC"]);
    const last = await snapshotOf(harness);
    expect(messageText(last.transcript[1].message)).toBe("ABC");
    for (const { snapshot } of views) expect(snapshot).toStrictEqual(last);
  });

  test("a watcher that never drains during 100,000 deltas holds nothing up, and gets one resync", async () => {
    const { harness } = await world(backend).open([{ text: Array(100_000).fill("x") }, "Next"]);
    const view = await stalled(harness);
    const unstarted = await harness.watch();
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    view.go.resolve();
    const late = follow(unstarted);
    await settle();
    expect([types(view.events), types(late.events)]).toEqual([["run_start", "resync"], ["resync"]]);
    await harness.prompt("Again");
    await settle();
    expect(view.events.at(-1).type).toBe("run_end");
    expect(view.snapshot).toStrictEqual(await snapshotOf(harness));
    expect(late.snapshot).toStrictEqual(view.snapshot);
  });

  test("a backlog is bounded in size as well as in number", async () => {
    const log = (_, call) => {
      for (let count = 0; count < 20; count++) call.update("x".repeat(1024 * 1024));
    };
    const { harness } = await world(backend).open([calls("log"), "Done"], { tools: [tool("log", log)] });
    const view = await stalled(harness);
    await harness.prompt("Go");
    view.go.resolve();
    await settle();
    expect(types(view.events)).toEqual(["run_start", "resync"]);
  });

  test.each([
    ["navigateTree", (harness, id) => harness.navigateTree(id)],
    ["continue", (harness, at) => harness.accept({ kind: "continue", at })],
  ])(
    "a move of the tip by %s resyncs that lane's watchers and the session's, and no others",
    async (_, move) => {
      const { harness } = await world(backend).open(["Done"]);
      await harness.prompt("Go");
      const other = follow(await (await harness.lane("other")).watch());
      const view = follow(await harness.watch());
      const session = [];
      (await harness.watchSession()).start((event) => session.push(event));
      const [first] = view.snapshot.transcript;
      await move(harness, first.id);
      await settle();
      expect(types(view.events).filter((type) => type === "resync")).toHaveLength(1);
      expect(view.snapshot).toStrictEqual(await snapshotOf(harness));
      expect(view.snapshot.transcript).toEqual([first]);
      expect(session.at(-1)).toStrictEqual({
        type: "resync",
        snapshot: { lanes: await harness.lanes(), faulted: false },
      });
      expect(other.events).toEqual([]);
    },
  );

  test("tools that are replaced while a lane's setting commits stay replaced in the view", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const view = follow(await harness.watch());
    const commit = holdCommit(w);
    const pinned = harness.setThinkingLevel("high");
    await commit.reached;
    await harness.setTools([tool("new", () => "")]);
    commit.release();
    await pinned;
    await settle();
    expect(view.snapshot.configuration).toMatchObject({ thinkingLevel: "high", activeToolNames: ["new"] });
  });

  test("a lane shows the approvals that its subagent waits for, through a restart", async () => {
    const w = world(backend);
    const pay = tool("pay", () => "Paid", { approval: true });
    const tools = [subagent({ name: "clerk", description: "Pays", systemPrompt: "", tools: [pay] })];
    const first = await w.open([{ toolCalls: [{ name: "clerk", args: { task: "Pay" } }] }, calls("pay")], {
      tools,
    });
    const { approvals } = unwrap(await first.harness.prompt("Go"));
    const { harness, open } = await w.open([], { tools });
    expect(open.map(({ status }) => status)).toEqual(["waiting", "waiting"]);
    const view = follow(await harness.watch());
    expect(view.snapshot.operation).toMatchObject({ status: "waiting", approvals });
    await harness.approve(approvals[0].invocationId);
    await settle();
    expect(view.snapshot.operation).toMatchObject({ status: "resumable", approvals: [] });
  });

  test("a watcher that throws is reported and goes on; one that unsubscribes hears no more", async () => {
    const { harness } = await world(backend).open();
    const watch = await harness.watch();
    const heard = [];
    watch.start(({ type }) => {
      heard.push(type);
      if (type === "entry_added") watch.unsubscribe();
      if (type === "run_start") throw new Error("Broken");
    });
    expect(() => watch.start(() => {})).toThrow(/has a listener/);
    const reported = nextEvent(harness, "handler_error");
    await harness.accept(GO);
    await harness.steer("Unheard");
    expect(await reported).toMatchObject({ handler: "run_start", error: "Broken" });
    expect(heard).toEqual(["run_start", "message_start", "message_end", "entry_added"]);
  });

  test("what was buffered before a close is still delivered", async () => {
    const { harness } = await world(backend).open(["Done"]);
    const watch = await harness.watch();
    await harness.prompt("Go");
    const last = await snapshotOf(harness);
    await harness.close();
    const view = follow(watch);
    await settle();
    expect(view.snapshot).toStrictEqual(last);
  });
});
