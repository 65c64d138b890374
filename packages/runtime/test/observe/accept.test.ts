import { addresses, restoreLane } from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, gate, history, tool, world } from "../support.ts";
import {
  brief,
  distinctContext,
  hasSettled,
  holdCommit,
  record,
  recordHooks,
  settle,
  snapshotOf,
  types,
} from "./helpers.ts";

const GO = { kind: "prompt", prompt: "Go" };
const IMAGE = { type: "image", data: "AAAA", mimeType: "image/png" };
const text = (text) => ({ type: "text", text });
const reply = (stopReason) => ({
  role: "assistant",
  content: [text("Hi")],
  api: "a",
  provider: "p",
  model: "m",
  stopReason,
});
const resources = {
  skills: [{ name: "tidy", description: "Tidies", content: "Sweep.", filePath: "/skills/tidy/SKILL.md" }],
  promptTemplates: [{ name: "greet", content: "Greet $1 and $2" }],
};
const TIDY = '<skill name="tidy" location="/skills/tidy/SKILL.md">\nSweep.\n</skill>';

describe.each(BACKENDS)("acceptance on %s", (backend) => {
  async function idle(options = {}) {
    const w = world(backend);
    const opened = await w.open([], { resources, ...options });
    w.log = [];
    return { w, ...opened };
  }

  test.each([
    ["text", GO, [[text("Go")]]],
    ["images", { ...GO, prompt: "", images: [IMAGE] }, [[IMAGE]]],
    ["text and images", { ...GO, images: [IMAGE] }, [[text("Go"), IMAGE]]],
    ["a message", { ...GO, prompt: { role: "user", content: "One" } }, ["One"]],
    ["messages", { ...GO, prompt: ["A", reply("stop"), "B"] }, [[text("A")], [text("Hi")], [text("B")]]],
    ["a skill", { kind: "skill", name: "tidy" }, [[text(TIDY)]]],
    [
      "a skill with instructions",
      { kind: "skill", name: "tidy", instructions: "Now" },
      [[text(`${TIDY}\n\nNow`)]],
    ],
    ["a template", { kind: "template", name: "greet", args: ["A", "B"] }, [[text("Greet A and B")]]],
  ])("places %s in one commit", async (_, request, contents) => {
    const { w, harness } = await idle();
    unwrap(await harness.accept(request));
    expect((await snapshotOf(harness)).transcript.map(({ message }) => message.content)).toEqual(contents);
    expect(w.commits).toHaveLength(1);
  });

  test.each([
    ["a pending response", { ...GO, prompt: [reply("pending")] }, "InvalidInput"],
    ["empty text", { ...GO, prompt: " \n" }, "InvalidInput"],
    ["no messages", { ...GO, prompt: [] }, "InvalidInput"],
    ["no history to continue", { kind: "continue" }, "InvalidInput"],
    ["an unknown kind", { kind: "dance" }, "InvalidInput"],
    ["an empty id", { ...GO, operationId: "" }, "InvalidInput"],
    ["an unknown entry", { ...GO, at: "nowhere" }, "EntryNotFound"],
    ["an unknown skill", { kind: "skill", name: "x" }, "UnknownSkill"],
    ["an unknown template", { kind: "template", name: "x" }, "UnknownTemplate"],
  ])("refuses %s, and writes and emits nothing", async (_, request, name) => {
    const { w, harness } = await idle();
    const events = record(harness);
    expect(await harness.accept(request)).toMatchObject({ ok: false, error: { name } });
    expect([w.commits, events]).toEqual([[], []]);
  });

  test("refuses a lane that lacks its model or tools, and names them", async () => {
    const { w, harness } = await idle({ tools: [tool("a", () => "")] });
    await harness.setModel({ provider: "gone", modelId: "m" });
    await harness.setActiveTools(["z", "a", "b"]);
    w.log = [];
    const { error } = await harness.accept(GO);
    expect(error).toMatchObject({
      name: "MissingIdentities",
      missing: { model: "gone/m", tools: ["z", "b"] },
    });
    expect(w.commits).toEqual([]);
  });

  test.each([GO, { kind: "compaction" }, { kind: "navigation", targetId: null }])(
    "refuses a lane that is busy with a $kind",
    async (first) => {
      const { w, harness } = await idle();
      await harness.appendMessage("Earlier");
      const { operationId } = unwrap(await harness.accept(first));
      w.log = [];
      expect((await harness.accept(GO)).error).toMatchObject({ name: "LaneBusy", operationId });
      expect(w.commits).toEqual([]);
    },
  );

  test("mints an id, or takes the caller's and admits it once", async () => {
    const { w, harness } = await idle();
    const other = await harness.lane("other");
    expect(unwrap(await other.accept(GO)).operationId).toMatch(/^[0-9A-Za-z]{21}$/);
    const request = { ...GO, operationId: "mine" };
    const first = unwrap(await harness.accept(request));
    expect(first).toStrictEqual({ operationId: "mine", lane: "main", kind: "run", startedAt: w.clock.now() });
    w.log = [];
    await w.clock.advance(5);
    expect(unwrap(await harness.accept(request))).toStrictEqual(first);
    expect((await harness.accept({ ...request, prompt: "Else" })).error.name).toBe("OperationConflict");
    expect((await other.accept(request)).error.name).toBe("OperationConflict");
    expect(w.commits).toEqual([]);
  });

  test("repeats an admission after a deploy has dropped its skill", async () => {
    const { w, harness } = await idle();
    const request = { kind: "skill", name: "tidy", operationId: "once" };
    const first = await harness.accept(request);
    expect(await (await w.open()).harness.accept(request)).toStrictEqual(first);
  });

  test("makes exactly this commit, and memory equals storage", async () => {
    const { w, harness, session } = await idle({ steeringMode: "one-at-a-time", limits: { maxTurns: 7 } });
    const earlier = unwrap(await harness.appendMessage("Earlier")).entryId;
    const queued = unwrap(await harness.nextRun("Queued")).entryId;
    w.log = [];
    await harness.accept({ ...GO, operationId: "op" });
    expect(w.commits.map((writes) => brief(writes).sort())).toEqual([
      [
        "delete keelson.inbox",
        "entry",
        "entry",
        "set keelson.admission",
        "set keelson.index",
        "set keelson.index",
        "set keelson.lane",
        "set keelson.op.meta",
        "set keelson.op.state",
        "set keelson.pending",
      ],
    ]);
    const { transcript, tipId, queues } = await snapshotOf(harness);
    expect(transcript.map(({ id, parentId }) => [parentId, id])).toEqual([
      [null, earlier],
      [earlier, queued],
      [queued, tipId],
    ]);
    expect(transcript).toStrictEqual(await session.scanEntries());
    expect(queues.nextRun).toEqual([]);
    expect(await session.getValue(addresses.state("op"))).toStrictEqual({
      at: "starting",
      control: { status: "running" },
      turn: {},
    });
    const stored = await restoreLane(session, "main", BACKGROUND_CONTEXT);
    expect(stored).toMatchObject({ tipId, inbox: [] });
    expect(stored.operation.meta).toMatchObject({
      id: "op",
      kind: "run",
      startedAt: w.clock.now(),
      fromTipId: earlier,
      promptEntryIds: [tipId],
      settings: { steeringMode: "one-at-a-time", followUpMode: "all", limits: { maxTurns: 7 } },
    });
  });

  test("takes an empty prompt if a queued message goes first", async () => {
    const { harness } = await idle();
    await harness.nextRun("Queued");
    unwrap(await harness.accept({ ...GO, prompt: [] }));
    expect(await history(harness)).toEqual(["user: Queued"]);
  });

  test("emits exactly these events with the caller's context, and resolves after them", async () => {
    const { w, harness } = await idle();
    await harness.nextRun("Queued");
    const context = distinctContext();
    const events = record(harness);
    const contexts = new Set();
    const slow = gate();
    harness.events.on("*", (_, heard) => void contexts.add(heard));
    harness.events.on("queue_update", () => slow);
    w.log = [];
    const accepted = harness.accept({ ...GO, operationId: "op" }, context);
    await expect.poll(() => events.length, { timeout: 30_000 }).toBe(8);
    expect(await hasSettled(accepted)).toBe(false);
    slow.resolve();
    await accepted;
    const message = ["message_start", "message_end", "entry_added"];
    expect(types(events)).toEqual(["run_start", ...message, ...message, "queue_update"]);
    for (const event of events) expect(event).toMatchObject({ lane: "main", runId: "op" });
    for (const { args } of w.log) contexts.add(args.at(-1));
    expect(contexts.size).toBe(1);
    expect(contexts.has(context)).toBe(true);
  });

  test("starts nothing, and neither does reopening", async () => {
    const called = [];
    const options = {
      drive: "manual",
      systemPrompt: () => called.push("systemPrompt"),
      toolContext: () => called.push("toolContext"),
    };
    const { w, harness, models } = await idle(options);
    const hooks = recordHooks(harness);
    const { operationId, startedAt } = unwrap(await harness.accept(GO));
    await settle();
    expect(await harness.peekAction()).toBeUndefined();
    const before = await snapshotOf(harness);
    const reopened = await w.open(models, options);
    await settle();
    expect(reopened.open).toStrictEqual([
      { lane: "main", operationId, kind: "run", startedAt, status: "resumable" },
    ]);
    expect(await snapshotOf(reopened.harness)).toStrictEqual(before);
    expect([called, hooks, models.requests, w.clock.timers, w.commits]).toEqual([[], [], [], [], []]);
  });

  test("of concurrent accepts, one commits", async () => {
    const { w, harness } = await idle();
    const results = await Promise.all(["A", "B", "C"].map((prompt) => harness.accept({ ...GO, prompt })));
    expect(results.map(({ error }) => error?.name)).toEqual([undefined, "LaneBusy", "LaneBusy"]);
    expect(w.commits).toHaveLength(1);
    expect(await history(harness)).toEqual(["user: A"]);
  });

  test("an append before it is history, and one after it waits in the inbox", async () => {
    const { harness } = await idle();
    await Promise.all([harness.appendMessage("Before"), harness.accept(GO), harness.appendMessage("After")]);
    expect(await history(harness)).toEqual(["user: Before", "user: Go"]);
    expect((await snapshotOf(harness)).pendingWrites).toMatchObject([
      { message: { content: [text("After")] } },
    ]);
  });

  test("captures the settings as they stood, whatever is set while it commits", async () => {
    const { w, harness, session } = await idle();
    const commit = holdCommit(w);
    const first = harness.setSteeringMode("one-at-a-time");
    const accepted = harness.accept({ ...GO, operationId: "op" });
    await commit.reached;
    await harness.setFollowUpMode("one-at-a-time");
    commit.release();
    await Promise.all([first, accepted]);
    const { settings } = await session.getValue(addresses.meta("op"));
    expect(settings).toMatchObject({ steeringMode: "one-at-a-time", followUpMode: "all" });
  });

  test("a failed commit publishes nothing, and faults with the caller's context", async () => {
    const { w, harness } = await idle();
    const context = distinctContext();
    const heard = [];
    harness.events.on("*", (event, context) => void heard.push({ event, context }));
    const commit = holdCommit(w);
    const accepted = harness.accept(GO, context);
    await commit.reached;
    expect(await harness.inspectExecution()).toEqual({ name: "main", tipId: null, operation: null });
    const cause = new Error("Disk full");
    commit.fail(cause);
    const fault = await accepted.catch((error) => error);
    expect(fault).toMatchObject({ name: "HarnessFault", cause });
    await settle();
    expect(heard).toMatchObject([{ event: { type: "fault" } }]);
    expect(heard[0].context).toBe(context);
    await expect(harness.accept(GO)).rejects.toBe(fault);
    expect((await w.open()).open).toEqual([]);
  });

  test("a commit that has begun wins over close, and one that is queued loses", async () => {
    const { w, harness } = await idle();
    const other = await harness.lane("other");
    const commit = holdCommit(w);
    const admitted = harness.accept(GO);
    await commit.reached;
    const queued = other.accept(GO);
    const closed = harness.close();
    commit.release();
    expect((await admitted).ok).toBe(true);
    expect((await queued).error.name).toBe("Closed");
    await closed;
    expect((await harness.accept(GO)).error.name).toBe("Closed");
    expect((await w.open()).open).toMatchObject([{ lane: "main" }]);
  });
});
