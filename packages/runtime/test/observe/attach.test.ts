import { addresses } from "@keelson/core";
import { scriptedModels } from "@keelson/runtime/testing";
import { laneHead, lanePins, messageText, unwrap, write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, gate, history, nextEvent, tool, world } from "../support.ts";
import { distinctContext, follow, settle, snapshotOf } from "./helpers.ts";
import {
  batch,
  CALL,
  deferred,
  frameWrites,
  HANDLE,
  item,
  NOW,
  REQUEST,
  result,
  store,
  storedLane,
  TASK,
  user,
} from "./states.ts";

const STREAMING = { at: "assistant.effect_pending", attempt: 1, request: REQUEST };
const NEEDS_ASSISTANT = { at: "checkpoint", next: "assistant" };
const DRAINED = { steer: [{ entryId: "s", message: user("s") }], followUp: [] };
const CANCELLED = { control: { status: "cancel_requested", drained: DRAINED } };
const NO_MODEL = { tools: [], model: "scripted/model" };
const otherModels = () => scriptedModels([], { model: { id: "other" } });
const TOOLS = ["a", "b", "c"].map((name) => tool(name, () => name, { replay: "safe" }));

/** Each phase, with its status in a process that has none of its models and tools. */
const PHASES = [
  ["starting", { at: "starting" }, "resumable"],
  ["a checkpoint with input", NEEDS_ASSISTANT, "resumable", { inbox: [item("steer", "s")] }],
  ["a checkpoint that needs an assistant", NEEDS_ASSISTANT, NO_MODEL],
  ["a checkpoint that may finish", { at: "checkpoint", next: "finish" }, "resumable"],
  ["a ready request", { at: "assistant.ready", attempt: 1 }, NO_MODEL],
  ["an orphaned request", STREAMING, "resumable"],
  ["a retry to come", { at: "assistant.retry_wait", attempt: 2, notBefore: NOW + 1 }, "resumable"],
  ["a retry that is due", { at: "assistant.retry_wait", attempt: 2, notBefore: NOW }, NO_MODEL],
  ["planned calls", batch({ a: CALL.planned, c: CALL.planned }), { tools: ["c", "a"] }],
  ["a safe replay", batch({ a: CALL.completed, b: CALL.safe }), { tools: ["b"] }],
  ["an unsafe orphan", batch({ a: CALL.unsafe }), "resumable"],
  ["a staged outcome", batch({ b: CALL.staged, c: CALL.planned }), "resumable"],
  ["an undecided call", batch({ a: CALL.undecided }), "waiting"],
  ["an approved call", batch({ a: CALL.approved }), { tools: ["a"] }],
  ["a denied call", batch({ a: CALL.denied }), "resumable"],
  ["a deferred response", deferred(), NO_MODEL],
  ["an orphaned poll", deferred("deferred.effect_pending", { request: REQUEST }), NO_MODEL],
  ["a summary to decide", { at: "summary.deciding", task: TASK }, "resumable", { kind: "compaction" }],
  ["a ready summary", { at: "summary.ready", task: TASK, attempt: 1 }, NO_MODEL],
  ["an orphaned summary", { at: "summary.effect_pending", task: TASK, attempt: 1 }, "resumable"],
  ["a summary's retry", { at: "summary.retry_wait", task: TASK, attempt: 2, notBefore: NOW }, NO_MODEL],
  ["a navigation", { at: "navigation.ready_to_commit", targetId: null }, "resumable", { kind: "navigation" }],
  ["an abort", { at: "assistant.ready", attempt: 1 }, "aborting", CANCELLED],
];

const state = (phase) =>
  write.set(addresses.state("op"), { ...phase, control: { status: "running" }, turn: {} });
const head = (fields) => write.set(laneHead("main"), { tipId: "prompt", operationId: "op", ...fields });
const STARTING = storedLane({ at: "starting" });
const stored = (address) => STARTING.find(({ namespace }) => namespace === address.namespace).value;
const PACKED_META = write.set(addresses.meta("op"), {
  ...stored(addresses.meta("op")),
  capture: stored(addresses.capture("op")),
});
const CUSTOM = { type: "custom", customType: "note" };
const call = (progress) => storedLane(batch({ a: progress }));

/** Each damage, with the address that the fault must name. */
const DAMAGE = [
  ...["meta", "state", "capture", "tally"].map((part) => [
    `a missing ${part}`,
    [STARTING, write.delete(addresses[part]("op"))],
    `keelson.op.${part}/op`,
  ]),
  ["an unknown state", [STARTING, state({ at: "nowhere" })], "keelson.op.state/op"],
  [
    "a state of another kind",
    [storedLane({ at: "starting" }, { kind: "compaction" })],
    "keelson.op.state/op",
  ],
  ["a head with no tip", [STARTING, head({ tipId: undefined })], "keelson.lane/main"],
  ["a missing tip", [STARTING, head({ tipId: "gone" })], "keelson.lane/main"],
  ["a missing last result", [STARTING, head({ lastOperationId: "old" })], "keelson.result/old"],
  [
    "a result whose answer is a prompt",
    [
      STARTING,
      head({ lastOperationId: "old" }),
      write.set(addresses.result("old"), { lane: "main", finalEntryId: "prompt" }),
    ],
    "entry prompt",
  ],
  ["a prompt off the branch", [STARTING, head({ tipId: null })], "entry prompt"],
  [
    "a prompt that is no message",
    [storedLane({ at: "starting" }, { messages: { prompt: CUSTOM } })],
    "entry prompt",
  ],
  ...[
    ["a steer that is no message", item("steer", "x", CUSTOM)],
    ["an item of no queue", item("later", "x")],
    ["a write with no payload", item("write", "x", { type: "message" })],
  ].map(([what, bad]) => [
    what,
    [storedLane({ at: "starting" }, { inbox: [bad] })],
    'keelson.inbox/"main"/x',
  ]),
  ["a missing head", [STARTING, write.delete(laneHead("main"))], "keelson.lane/main"],
  ["a head that has lost its operation", [STARTING, head({ operationId: undefined })], "keelson.lane/main"],
  ["missing pins", [STARTING, write.delete(lanePins("main"))], "keelson.lane.pins/main"],
  [
    "a missing mark of pending work",
    [STARTING, write.delete(addresses.pending("main"))],
    "keelson.pending/lane/main",
  ],
  [
    "a missing queued item",
    [
      storedLane({ at: "starting" }, { inbox: [item("steer", "x")] }),
      write.delete(addresses.inboxItem("main", "x")),
    ],
    'keelson.inbox/"main"/',
  ],
  ...["meta", "state", "capture", "tally"].map((part) => [
    `an empty ${part}`,
    [STARTING, write.set(addresses[part]("op"), {})],
    `keelson.op.${part}/op`,
  ]),
  ["a head that has lost its tally", [STARTING, PACKED_META], "keelson.lane/main"],
  ["a request with no intent", [STARTING, state({ ...STREAMING, request: {} })], "keelson.op.state/op"],
  [
    "a retry with no time",
    [STARTING, state({ at: "assistant.retry_wait", attempt: 2 })],
    "keelson.op.state/op",
  ],
  [
    "an empty call",
    [call(CALL.safe), write.set(addresses.call("response", 0), {})],
    "keelson.op.call/response/0",
  ],
  ["a missing deferred source", [STARTING, state(deferred())], "entry response"],
  [
    "a deferred source of another role",
    [storedLane(deferred(), { messages: { response: user("x") } })],
    "entry response",
  ],
  [
    "a deferred source with another handle",
    [storedLane(deferred(undefined, { handle: { ...HANDLE, id: "x" } }))],
    "entry response",
  ],
  [
    "a missing call",
    [call(CALL.safe), write.delete(addresses.call("response", 0))],
    "keelson.op.call/response/0",
  ],
  [
    "a running call with no arguments",
    [call({ ...CALL.safe, args: undefined })],
    "keelson.op.call/response/0",
  ],
  ["a staged call with no result", [call({ status: "outcome_ready" })], "keelson.op.call/response/0"],
  ["a call that its response lacks", [call({ ...CALL.safe, contentIndex: 4 })], "entry response"],
  [
    "a batch whose response is a prompt",
    [storedLane(batch({ a: CALL.safe }), { messages: { response: user("x") } })],
    "entry response",
  ],
  [
    "a placed result of another role",
    [storedLane(batch({ a: CALL.completed, b: CALL.safe }), { messages: { "invocation-0": user("x") } })],
    "entry invocation-0",
  ],
];

describe.each(BACKENDS)("attachment on %s", (backend) => {
  async function stored(...writes) {
    const w = world(backend);
    await store(w, ...writes);
    return w;
  }

  test.each(PHASES)("classifies %s, and starts and writes nothing", async (_, phase, expected, more = {}) => {
    const w = await stored(storedLane(phase, more));
    const called = [];
    const spy = () => void called.push("callback");
    const callbacks = { systemPrompt: spy, toolContext: spy, toProviderMessages: spy };
    const { harness, open, models } = await w.open(otherModels(), callbacks);
    const status =
      typeof expected === "string" ? { status: expected } : { status: "blocked", missing: expected };
    const header = { kind: more.kind ?? "run", startedAt: NOW };
    expect(open).toStrictEqual([{ lane: "main", operationId: "op", ...header, ...status }]);

    w.log = w.log.filter(({ method }) => method === "commit");
    expect((await harness.inspectExecution()).operation).toStrictEqual({ id: "op", ...header, ...status });
    const view = follow(await harness.watch());
    expect(view.snapshot.operation).toMatchObject(status);
    await settle();
    expect(view.events).toEqual([]);

    const complete = scriptedModels([]);
    await harness.setModels(complete);
    await harness.setTools(TOOLS);
    await settle();
    const freed = status.missing ? "resumable" : expected;
    expect((await harness.inspectExecution()).operation).toStrictEqual({
      id: "op",
      ...header,
      status: freed,
    });
    expect(view.snapshot).toStrictEqual(await snapshotOf(harness));
    expect([w.log, called, w.clock.timers, models.requests, complete.requests]).toEqual([[], [], [], [], []]);
  });

  test.each(PHASES)(
    "resuming %s commits something exactly when it is not blocked",
    async (_, phase, expected, more) => {
      const w = await stored(storedLane(phase, more));
      const { harness } = await w.open(otherModels());
      const outcome = unwrap(await harness.drive({ operationId: "op", pollDeferred: true }));
      if (typeof expected !== "string")
        expect(outcome).toMatchObject({ reason: "missing_identities", missing: expected });
      const moves = expected === "aborting" || (expected === "resumable" && !phase.notBefore);
      expect(w.commits.length > 0).toBe(moves);
    },
  );

  test.each(DAMAGE)("faults on %s, naming lane and address", async (_, writes, address) => {
    const w = await stored(...writes);
    const fault = await w.open().catch((error) => error);
    expect(fault.name).toBe("HarnessFault");
    expect(fault.message).toContain(`Lane "main" is corrupt: ${address} `);
    expect(w.commits).toEqual([]);
  });

  test("seeds a new session once, and passes its context to every read and write", async () => {
    const w = world(backend);
    for (const commits of [1, 0]) {
      const context = distinctContext();
      const { open } = await w.open([], {}, context);
      expect(open).toEqual([]);
      expect(w.commits).toHaveLength(commits);
      expect(w.log.length).toBeGreaterThan(0);
      for (const { args } of w.log) expect(args.at(-1)).toBe(context);
    }
  });

  test("reads the transcript back to its compaction, and no memo, ledger or history", async () => {
    const messages = {
      old: user("Old"),
      cut: { type: "compaction", summary: "S", retainedTail: [], tokensBefore: 1 },
    };
    const memo = write.set(addresses.memo("invocation-0", "m"), { value: 1 });
    const w = await stored(
      storedLane(NEEDS_ASSISTANT, { messages: { ...messages, new: user("New") } }),
      memo,
    );
    const { harness } = await w.open();
    expect(w.log.map(({ method, args }) => `${method} ${args[0].stopAtType ?? args[0]}`).sort()).toEqual([
      "getValue keelson.lane",
      "getValue keelson.lane.pins",
      "getValue keelson.op.capture",
      "getValue keelson.op.meta",
      "getValue keelson.op.state",
      "getValue keelson.op.tally",
      "scanBranch compaction",
      "scanValues keelson.pending",
    ]);
    expect((await snapshotOf(harness)).transcript.map(({ id }) => id)).toEqual(["cut", "new"]);
  });

  test("the first snapshot holds the queues, the writes and what an abort drained", async () => {
    const inbox = [
      item("steer", "z"),
      item("followUp", "f"),
      item("steer", "a"),
      item("nextRun", "n"),
      item("write", "w", { ...CUSTOM, data: 1 }),
    ];
    const w = await stored(storedLane({ at: "starting" }, { inbox, ...CANCELLED }));
    const queued = (entryId) => ({ entryId, message: user(entryId) });
    expect(await snapshotOf((await w.open()).harness)).toStrictEqual({
      lane: "main",
      transcript: [
        { id: "prompt", parentId: null, seq: 1, timestamp: NOW, type: "message", message: user("Go") },
      ],
      tipId: "prompt",
      configuration: {
        model: { provider: "scripted", modelId: "model" },
        thinkingLevel: "off",
        activeToolNames: [],
      },
      operation: {
        id: "op",
        kind: "run",
        startedAt: NOW,
        status: "aborting",
        drained: DRAINED,
        runningTools: [],
        waits: [],
        finishedTools: [],
        approvals: [],
      },
      queues: { steer: [queued("z"), queued("a")], followUp: [queued("f")], nextRun: [queued("n")] },
      pendingWrites: [{ entryId: "w", ...CUSTOM, data: 1 }],
      lastResult: null,
      faulted: false,
    });
  });

  test.each([
    [
      { at: "assistant.retry_wait", attempt: 2, notBefore: NOW + 5 },
      { retry: { attempt: 2, maxAttempts: 5, nextAttemptAt: NOW + 5 } },
    ],
    [deferred(), { deferred: { handle: HANDLE, poll: 2 } }],
  ])("the first snapshot describes $at", async (phase, details) => {
    const { harness } = await (await stored(storedLane(phase))).open();
    expect((await snapshotOf(harness)).operation).toMatchObject(details);
  });

  test.each([0, 1, 256, 600])(
    "folds %i stored batches of frames in order, outside the transcript",
    async (count) => {
      const pieces = Array.from({ length: count }, (_, index) => `${index},`);
      const { harness } = await (await stored(storedLane(STREAMING), frameWrites(pieces))).open();
      const { operation, transcript } = await snapshotOf(harness);
      expect(operation.streamingMessage && messageText(operation.streamingMessage)).toBe(
        pieces.join("") || undefined,
      );
      expect(transcript).toHaveLength(1);
    },
  );

  test("faults if the frames cannot be read", async () => {
    const w = await stored(storedLane(STREAMING));
    const cause = new Error("Bad sector");
    w.before.readList = () => Promise.reject(cause);
    await expect(w.open()).rejects.toMatchObject({ name: "HarnessFault", cause });
  });

  test("shows a tool's checkpoint until a live update replaces it, and never stores what it showed", async () => {
    const output = (text) => ({ content: [{ type: "text", text }] });
    const w = await stored(
      storedLane(batch({ a: CALL.safe, b: CALL.staged, c: CALL.unsafe })),
      write.set(addresses.toolCheckpoint("invocation-0"), output("Stored part")),
    );
    const finish = gate();
    const replayed = (_, call) => {
      call.update("Live part");
      return finish;
    };
    const { harness } = await w.open(["Done"], { tools: [tool("a", replayed, { replay: "safe" })] });
    const view = follow(await harness.watch());
    const { transcript, operation } = view.snapshot;
    const ref = (toolName, index) => ({
      invocationId: `invocation-${index}`,
      toolCallId: `call-${toolName}`,
      toolName,
    });
    expect(operation.runningTools).toStrictEqual([
      { ...ref("a", 0), contentIndex: 0, args: { n: 1 }, partialResult: output("Stored part") },
      { ...ref("c", 2), contentIndex: 2, args: { n: 1 } },
    ]);
    expect(operation.finishedTools).toStrictEqual([{ ...ref("b", 1), contentIndex: 1, result: result("b") }]);

    const updated = nextEvent(harness, "tool_update");
    const run = harness.resume();
    await updated;
    const live = await snapshotOf(harness);
    expect(live.operation.runningTools).toMatchObject([{ partialResult: output("Live part") }]);
    expect(live.transcript).toStrictEqual(transcript);
    finish.resolve("Whole");
    await run;
    expect(JSON.stringify(w.commits)).not.toMatch(/Stored part|Live part|runningTools|streamingMessage/);
  });

  test("an interrupted answer is shown until its retry streams", async () => {
    const w = await stored(storedLane(STREAMING), frameWrites(["Half"]));
    const { harness } = await w.open([{ text: "Anew", hang: true }]);
    const view = follow(await harness.watch());
    const scheduled = nextEvent(harness, "retry_scheduled");
    const streamed = nextEvent(harness, "message_update");
    void harness.resume();
    await scheduled;
    await w.clock.advance(1000);
    await streamed;
    await settle();
    expect(messageText(view.snapshot.operation.streamingMessage)).toBe("Anew");
    expect(await history(harness)).toEqual(["user: Go", "assistant: Half"]);
  });

  test("`open` is advice: a drive looks again, and a stale id cannot touch a later run", async () => {
    const w = await stored(storedLane(batch({ a: CALL.planned })));
    const { harness, open } = await w.open([], { tools: TOOLS });
    expect(open).toMatchObject([{ status: "resumable" }]);
    await harness.setTools([]);
    expect(unwrap(await harness.resume())).toMatchObject({ kind: "suspended", missing: { tools: ["a"] } });

    await harness.abort();
    const later = unwrap(await harness.accept({ kind: "prompt", prompt: "Later" }));
    w.log = [];
    expect(unwrap(await harness.drive(open[0]))).toMatchObject({ runId: "op", kind: "aborted" });
    expect((await harness.requestAbort("op")).error.name).toBe("OperationMismatch");
    expect((await harness.inspectExecution()).operation).toMatchObject({
      id: later.operationId,
      status: "resumable",
    });
    expect(w.commits).toEqual([]);
  });

  test("time alone can block a retry, and earlier watchers hear of it", async () => {
    const w = await stored(storedLane({ at: "assistant.retry_wait", attempt: 2, notBefore: NOW + 5 }));
    const { harness } = await w.open(otherModels());
    const view = follow(await harness.watch());
    await w.clock.advance(5);
    const later = await snapshotOf(harness);
    await settle();
    expect(later.operation.status).toBe("blocked");
    expect(view.snapshot).toStrictEqual(later);
  });
});
