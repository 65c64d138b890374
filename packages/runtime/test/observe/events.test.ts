import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, gate, history, nextEvent, tool, world } from "../support.ts";
import { follow, hasSettled, holdCommit, record, settle, snapshotOf, types } from "./helpers.ts";

const GO = { kind: "prompt", prompt: "Go" };
const PLACED = ["message_start", "message_end", "entry_added"];
const ANSWER = ["turn_start", "message_start", "message_update", "message_end", "entry_added", "usage"];

/** An event's type, with the tool or status that it is about. */
function label(event) {
  const about = event.toolName ?? (event.message ?? event.entry?.message)?.toolName ?? event.status;
  return about ? `${event.type} ${about}` : event.type;
}
const placed = (toolName) => PLACED.map((type) => `${type} ${toolName}`);

describe.each(BACKENDS)("events on %s", (backend) => {
  test("a run with parallel tools emits exactly these, as frozen JSON", async () => {
    const slow = gate();
    const b = (_, call) => call.update("Half");
    const { harness } = await world(backend).open([calls("a", "b"), { text: ["A", "B"] }], {
      tools: [tool("a", () => slow), tool("b", b)],
    });
    const events = record(harness);
    void nextEvent(harness, "tool_end").then(() => slow.resolve("A"));
    await harness.prompt("Go");
    expect(events.map(label)).toEqual([
      ...["run_start", ...PLACED, "operation_update running"],
      ...[
        "turn_start",
        "message_start",
        ...Array(4).fill("message_update"),
        "message_end",
        "entry_added",
        "usage",
      ],
      ...["tool_start a", "tool_start b", "tool_update b", "tool_end b", "tool_end a"],
      ...[...placed("a"), ...placed("b"), "turn_end"],
      ...[
        "turn_start",
        "message_start",
        "message_update",
        "message_update",
        "message_end",
        "entry_added",
        "usage",
      ],
      ...["turn_end", "run_end"],
    ]);
    expect(events.findLast(({ frame }) => frame)).toStrictEqual({
      type: "message_update",
      lane: "main",
      runId: events[0].runId,
      frame: { type: "text_delta", contentIndex: 0, delta: "B" },
    });
    expect(JSON.parse(JSON.stringify(events))).toStrictEqual(events);
    const isFrozen = (data) =>
      Object(data) !== data || (Object.isFrozen(data) && Object.values(data).every(isFrozen));
    expect(events.filter((event) => !isFrozen(event))).toEqual([]);
    expect(isFrozen(await snapshotOf(harness))).toBe(true);
  });

  test("a retry, an approval, an abort, a compaction and a navigation emit exactly these", async () => {
    const w = world(backend);
    const busy = { error: { message: "Busy", retryable: true } };
    const { harness } = await w.open([busy, calls("t"), "Notes"], {
      tools: [tool("t", () => "", { approval: true })],
    });
    const events = record(harness);
    const next = () => types(events.splice(0)).filter((type) => type !== "operation_update");
    const { operationId } = unwrap(await harness.accept(GO));
    next();
    await harness.drive({ operationId });
    expect(next()).toEqual(["turn_start", ...PLACED, "usage", "turn_end", "retry_scheduled", "run_suspend"]);
    await w.clock.advance(1000);
    const { approvals } = unwrap(await harness.resume());
    expect(next()).toEqual([
      ...["run_resume", "retry_start", ...ANSWER.toSpliced(2, 0, "message_update")],
      ...["retry_end", "approval_requested", "run_suspend"],
    ]);
    await harness.deny(approvals[0].invocationId);
    await harness.steer("Late");
    await harness.abort();
    expect(next()).toEqual([
      ...["approval_decided", "queue_update", "operation_abort", "queue_update", "run_resume"],
      ...["tool_start", "tool_end", ...PLACED, "turn_end", "run_end"],
    ]);
    await harness.compact();
    expect(next()).toEqual(["compaction_start", "usage", "entry_added", "compaction_end"]);
    await harness.navigateTree(null);
    expect(next()).toEqual(["navigation_start", "navigation_end"]);
  });

  test("batches stay whole and in commit order across lanes, and listeners run one at a time", async () => {
    const { harness } = await world(backend).open();
    const lanes = await Promise.all(["a", "b", "c"].map((name) => harness.lane(name)));
    const heard = [];
    harness.events.on("*", async ({ lane, type }) => {
      await settle();
      heard.push(`first ${lane} ${type}`);
    });
    harness.events.on("*", ({ lane, type }) => void heard.push(`second ${lane} ${type}`));
    await Promise.all(lanes.map((lane) => lane.accept(GO)));
    const batch = (lane) =>
      ["run_start", ...PLACED].flatMap((type) => [`first ${lane} ${type}`, `second ${lane} ${type}`]);
    expect(heard).toEqual(["a", "b", "c"].flatMap(batch));
  });

  test("recipients are bound at the commit: one who sees its state hears nothing of it", async () => {
    const { harness } = await world(backend).open();
    const slow = gate();
    const entered = nextEvent(harness, "run_start");
    harness.events.on("run_start", () => slow);
    const early = [];
    const stop = harness.events.on("*", ({ type }) => void early.push(type));
    const accepted = harness.accept(GO);
    await entered;
    stop();
    const late = record(harness);
    const view = follow(await harness.watch());
    expect(view.snapshot.operation.status).toBe("resumable");
    slow.resolve();
    await accepted;
    expect([early, late, view.events]).toEqual([["run_start", ...PLACED], [], []]);
  });

  test("a listener's throw is reported once, and changes nothing for the others", async () => {
    const { harness } = await world(backend).open();
    harness.events.on("run_start", async (event) => {
      event.operation.id = "mine";
    });
    harness.events.on("handler_error", () => Promise.reject(new Error("Again")));
    const events = record(harness);
    unwrap(await harness.accept({ ...GO, operationId: "op" }));
    await settle();
    expect(types(events)).toEqual(["run_start", ...PLACED, "handler_error"]);
    expect(events[0].operation.id).toBe("op");
    expect(events[4]).toMatchObject({
      handler: "run_start",
      runId: "op",
      error: expect.stringMatching(/read only/),
    });
  });

  test("a listener can read the lane, and finds the commit there", async () => {
    const { harness } = await world(backend).open();
    let seen = null;
    harness.events.on("entry_added", async () => {
      seen = [(await harness.inspectExecution()).tipId, await history(harness), await harness.waitForIdle()];
    });
    const { entryId } = unwrap(await harness.appendMessage("Hello"));
    expect(seen).toEqual([entryId, ["user: Hello"], undefined]);
  });

  test.each([
    ["run_start", "before_drive"],
    ["operation_update", "before_drive"],
    ["message_update", "before_tool"],
    ["usage", "before_tool"],
    ["tool_update", "after_tool"],
    ["turn_end", "transform_context"],
  ])("a slow listener of %s is done before %s runs", async (type, hook) => {
    const report = (_, call) => [1, 2, 3].map((step) => call.update(`Step ${step}`)).length;
    const { harness } = await world(backend).open([calls("t"), "Done"], { tools: [tool("t", report)] });
    const emitted = follow(await harness.watch());
    let done = 0;
    harness.events.on(type, () =>
      settle()
        .then(settle)
        .then(() => done++),
    );
    const behind = [];
    harness.hooks.on(
      hook,
      () => void behind.push(types(emitted.events).filter((other) => other === type).length - done),
    );
    await harness.prompt("Go");
    expect(done).toBeGreaterThan(0);
    expect(new Set(behind)).toEqual(new Set([0]));
  });

  test("prompt resolves only after the listeners of run_end", async () => {
    const { harness } = await world(backend).open(["Done"]);
    const slow = gate();
    const ended = nextEvent(harness, "run_end");
    harness.events.on("run_end", () => slow);
    const run = harness.prompt("Go");
    await ended;
    expect(await hasSettled(run)).toBe(false);
    slow.resolve();
    expect(unwrap(await run).kind).toBe("completed");
  });

  test("close waits for no listener, delivers what was emitted, and emits no more", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const slow = gate();
    const entered = nextEvent(harness, "run_start");
    harness.events.on("run_start", () => slow);
    const events = record(harness);
    const accepted = harness.accept(GO);
    await entered;
    const commit = holdCommit(w);
    const steered = harness.steer("During the close");
    await commit.reached;
    const closed = harness.close();
    commit.release();
    await closed;
    expect([(await accepted).ok, (await steered).ok, events]).toEqual([true, true, []]);
    slow.resolve();
    await settle();
    expect(types(events)).toEqual(["run_start", ...PLACED]);
    expect(() => record(harness)).toThrow(/closed/);
    await expect(harness.watch()).rejects.toMatchObject({ name: "Closed" });
  });

  test("a fault waits for no listener, and is every watcher's last event", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const views = [follow(await harness.watch()), follow(await (await harness.lane("other")).watch())];
    harness.events.on("fault", () => gate());
    w.before.commit = () => Promise.reject(new Error("Disk full"));
    await expect(harness.steer("Lost")).rejects.toMatchObject({ name: "HarnessFault" });
    await settle();
    for (const { events, snapshot } of views) {
      expect(events).toStrictEqual([{ type: "fault", error: expect.stringContaining("Disk full") }]);
      expect(snapshot).toMatchObject({ faulted: true, queues: { steer: [] } });
    }
    await expect(harness.watch()).rejects.toMatchObject({ name: "HarnessFault" });
  });

  test("a throw between a commit and its events faults the harness, and the commit stands", async () => {
    const w = world(backend);
    const models = scriptedModels([]);
    let broken = false;
    const find = (...args) => (broken ? JSON.parse("Broken") : models.find(...args));
    const { harness } = await w.open({ ...models, find }, { drive: "manual" });
    // The run stops where its status depends on its model.
    harness.hooks.on("before_request", () => {});
    await harness.prompt("Go");
    await harness.executeAction();
    const reopened = (await w.open({ ...models, find })).harness;
    const view = follow(await reopened.watch());
    w.after.commit = () => {
      broken = true;
    };
    await expect(reopened.nextRun("Kept")).rejects.toMatchObject({ name: "HarnessFault" });
    await settle();
    expect(view.snapshot.faulted).toBe(true);
    expect((await snapshotOf((await w.open()).harness)).queues.nextRun).toHaveLength(1);
  });
});

describe.each(BACKENDS)("calling back into the harness on %s", (backend) => {
  const WAITS = {
    prompt: (harness) => harness.prompt("Again"),
    resume: (harness) => harness.resume(),
    abort: (harness) => harness.abort(),
    compact: (harness) => harness.compact(),
    drive: (harness) => harness.drive({ operationId: "op" }),
    runToCompletion: (harness) => harness.runToCompletion(),
    waitForIdle: (harness) => harness.waitForIdle(),
    drain: (harness) => harness.drain(),
  };

  test("a listener can await every call that only commits", async () => {
    const gated = tool("t", () => "Ran", { approval: true });
    const { harness } = await world(backend).open((_, index) => (index === 0 ? calls("t") : "Done"), {
      tools: [gated],
    });
    const events = record(harness);
    harness.events.on("approval_requested", async ({ invocationId }) => {
      unwrap(await harness.steer("Steered"));
      unwrap(await harness.cancelQueued(unwrap(await harness.followUp("Never")).entryId));
      unwrap(await harness.send("Sent"));
      await harness.setThinkingLevel("high");
      await harness.setRetry({ maxAttempts: 2 });
      await harness.setSessionName("Named");
      await harness.lane("new");
      unwrap(await harness.approve(invocationId));
    });
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(types(events)).not.toContain("handler_error");
    expect((await history(harness)).slice(2)).toEqual([
      "toolResult: Ran",
      "user: Steered",
      "assistant: Done",
      "user: Sent",
      "assistant: Done",
    ]);
  });

  test("a listener can await requestAbort, and close", async () => {
    const { harness } = await world(backend).open([{ text: "Half", hang: true }, "Unheard"]);
    harness.events.on("message_update", ({ runId }) => harness.requestAbort(runId));
    expect(unwrap(await harness.prompt("Go")).kind).toBe("aborted");
    harness.events.on("turn_start", () => harness.close());
    expect((await harness.prompt("Go")).error.name).toBe("Closed");
  });

  test.each(["listener", "hook", "tool"])(
    "a %s that waits for its own run is refused at once",
    async (caller) => {
      const refusals = {};
      const tryAll = async () => {
        for (const [method, call] of Object.entries(WAITS))
          refusals[method] = await call(harness).catch((error) => error);
      };
      const { harness } = await world(backend).open([calls("t"), "Done"], {
        tools: [tool("t", () => (caller === "tool" ? tryAll() : ""))],
      });
      if (caller === "listener") harness.events.on("tool_start", tryAll);
      if (caller === "hook") harness.hooks.on("before_tool", tryAll);
      expect(unwrap(await harness.prompt({ prompt: "Go", operationId: "op" })).kind).toBe("completed");
      const refusal = { name: "WouldDeadlock", message: expect.stringContaining("watch") };
      expect(refusals).toMatchObject(
        Object.fromEntries(Object.keys(WAITS).map((method) => [method, refusal])),
      );
    },
  );

  test("the refusal expires with its callback, and never meets a watch listener", async () => {
    const { harness } = await world(backend).open(["One", "Two", "Three"]);
    const idle = gate();
    let later = null;
    harness.events.on("run_start", () => {
      later ??= idle.then(() => harness.prompt("From a listener's leftover"));
    });
    await harness.prompt("Go");
    const third = gate();
    const watch = await harness.watch();
    watch.start(async ({ type }) => {
      if (type !== "run_end") return;
      watch.unsubscribe();
      third.resolve(await harness.prompt("From a watcher"));
    });
    idle.resolve();
    expect([unwrap(await later).kind, unwrap(await third).kind]).toEqual(["completed", "completed"]);
  });
});
