import { readSnapshots } from "@keelson/core";
import { addresses, cutSnapshot, operationProgress, SET_ASIDE } from "@keelson/core/internal";
import { write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ABORTING,
  among,
  CONFIGURATION,
  call,
  compaction,
  custom,
  ended,
  finished,
  idAt,
  lane,
  MIB,
  MODEL,
  open,
  operation,
  prompt,
  requesting,
  response,
  result,
  sessionOf,
  set,
  text,
  toolCall,
} from "../records.ts";

const snapshotsOf = async (records, options) =>
  readSnapshots(await sessionOf(records), { now: 5, ...options });
const NO_MODEL = { provider: "", modelId: "" };

describe("an idle lane's snapshot", () => {
  const older = response("older", 1, [], { message: { model: "old" } });
  const history = [older, response("final", 2), custom("note", 3), prompt("last", 4)];
  const idle = (fields) => [
    ended("run", { finalEntryId: "final" }),
    lane("main", { lastResult: { runId: "run" }, ...fields }),
  ];
  const brief = ({ transcript, transcriptCut, configuration }) => [
    transcript.map(({ id }) => id).join(" "),
    transcriptCut,
    configuration.model,
  ];

  test("is empty if the lane is new", async () => {
    expect(await snapshotsOf([lane("main")])).toEqual([
      {
        lane: "main",
        transcript: [],
        tipId: null,
        configuration: { model: NO_MODEL, thinkingLevel: "off", activeToolNames: [] },
        operation: null,
        queues: { steer: [], followUp: [], nextRun: [] },
        pendingWrites: [],
        lastResult: null,
        faulted: false,
      },
    ]);
  });

  test.each([
    ["of its last response", [...history, ...idle()], {}, ["older final note last", undefined, MODEL]],
    [
      "of its last run, if the response is cut off",
      [...history, ...idle()],
      { tail: 2 },
      ["note last", true, MODEL],
    ],
    [
      "of nothing, if no run has ended",
      [...history, lane("main")],
      { transcriptBytes: 1 },
      ["last", true, NO_MODEL],
    ],
    [
      "of nothing that a compaction has replaced",
      [...history, compaction("summary", 5), ...idle()],
      {},
      ["summary", undefined, NO_MODEL],
    ],
    [
      "that it has pinned",
      [older, lane("main", { pins: { model: MODEL } })],
      {},
      ["older", undefined, MODEL],
    ],
  ])("shows the model %s", async (_, records, options, expected) => {
    expect((await snapshotsOf(records, options)).map(brief)).toEqual([expected]);
  });

  test("can be read alone, with no look at the other idle lanes", async () => {
    const damaged = lane("damaged", { tipId: "missing" });
    expect((await snapshotsOf([damaged, lane("main")], { lane: "main" })).map(({ lane }) => lane)).toEqual([
      "main",
    ]);
  });

  test("is cut at 1 MiB, and says why, if its session is set aside", async () => {
    const setAside = { at: 1, exits: 3, reason: "It killed three processes." };
    const records = [
      prompt("first", 1),
      prompt("large", 2, "x".repeat(MIB)),
      prompt("last", 3),
      lane("main"),
    ];
    const [[whole], [cut]] = [
      await snapshotsOf(records),
      await snapshotsOf([...records, set(SET_ASIDE, setAside)]),
    ];
    expect([...brief(whole), whole.setAside]).toEqual(["first large last", undefined, NO_MODEL, undefined]);
    expect([...brief(cut), cut.setAside]).toEqual(["large last", true, NO_MODEL, setAside]);
  });

  test("is cut at 32 MiB to be sent", () => {
    const large = "x".repeat(16 * MIB);
    const [a, b, c] = ["a", "b", "c"].map((id) => ({ id, large }));
    expect(cutSnapshot({ lane: "main", transcript: [a, b, c] })).toEqual({
      lane: "main",
      transcript: [b, c],
      transcriptCut: true,
    });
    const fitting = { transcript: [b, c] };
    expect(cutSnapshot(fitting)).toBe(fitting);
  });
});

describe("an open operation's snapshot", () => {
  const BARE = {
    id: "run",
    kind: "run",
    startedAt: 0,
    status: "resumable",
    runningTools: [],
    finishedTools: [],
    approvals: [],
    waits: [],
  };
  const operationOf = async (records, options) => (await snapshotsOf(records, options))[0].operation;
  const ask = (...ids) =>
    response(
      "ask",
      1,
      ids.map((id) => toolCall(id)),
    );
  const HANDLE = { id: "handle" };

  test("has its actor, and the settings that it captured", async () => {
    const [{ operation, configuration }] = await snapshotsOf([open({}, { actor: "ada" })]);
    expect([operation, configuration]).toEqual([{ ...BARE, actor: "ada" }, CONFIGURATION]);
  });

  test("has what an abort drained", async () => {
    expect(await operationOf([open({ control: ABORTING })])).toEqual({
      ...BARE,
      status: "aborting",
      drained: ABORTING.drained,
    });
  });

  test("is blocked only by what a registry lacks", async () => {
    const records = [open({ at: "assistant.ready", attempt: 1 })];
    expect(await operationOf(records)).toEqual(BARE);
    expect(await operationOf(records, { registry: { hasModel: () => false } })).toEqual({
      ...BARE,
      status: "blocked",
      missing: { tools: [], model: "p/m" },
    });
  });

  test("has the response so far, once a frame is stored", async () => {
    const frames = write.append(addresses.frames(idAt(3)), [
      { type: "text_delta", contentIndex: 0, delta: "Hel" },
    ]);
    const streamingMessage = response("x", 3, [text("Hel")], { message: { stopReason: "pending" } }).message;
    expect(await operationOf([open(requesting(3))])).toEqual(BARE);
    expect(await operationOf([open(requesting(3)), frames])).toEqual({ ...BARE, streamingMessage });
  });

  test("has its retry", async () => {
    const count = { attempt: 2, maxAttempts: 3, giveUpAt: 90 };
    expect(
      await operationOf([open({ at: "assistant.retry_wait", attempt: 2, notBefore: 9, giveUpAt: 90 })]),
    ).toEqual({
      ...BARE,
      waits: [{ kind: "retry", until: 9, ...count }],
      retry: { ...count, nextAttemptAt: 9 },
    });
  });

  test("has its deferred response", async () => {
    const source = response("source", 1, [], { message: { deferred: HANDLE } });
    const deferred = { handle: HANDLE, poll: 2 };
    expect(
      await operationOf([
        source,
        open({ at: "deferred.suspended", sourceId: "source", pollAt: 9, ...deferred }),
      ]),
    ).toEqual({
      ...BARE,
      waits: [{ kind: "deferred", until: 9, ...deferred }],
      deferred,
    });
  });

  test("sorts its calls into running, finished and asking", async () => {
    const approval = { decision: "approved", decidedAt: 1 };
    const facts = {
      args: { sum: 6 },
      approval,
      external: {},
      startedAt: 2,
      recovered: true,
      causes: ["Reset"],
    };
    const calls = [
      call("a", "effect_pending", { approval }),
      call("b", "awaiting_result"),
      finished(result("c", 3, "", facts)),
      call("d", "awaiting_approval"),
      call("e", "planned"),
    ];
    const partialResult = { content: [text("Half")] };
    const named = (invocationId) => ({ invocationId, toolName: "pay", args: { sum: 5 } });
    const placed = (id, contentIndex) => ({ ...named(id), toolCallId: id, contentIndex });
    expect(
      await operationOf([
        ask(..."abcde"),
        open(among(...calls)),
        set(addresses.toolCheckpoint("a"), partialResult),
      ]),
    ).toEqual({
      ...BARE,
      runningTools: [{ ...placed("a", 0), approval, partialResult }, placed("b", 1)],
      finishedTools: [{ ...placed("c", 2), ...facts, result: result("c", 3, "").message }],
      approvals: [named("d")],
      waits: [
        { kind: "external", ...named("b") },
        { kind: "approval", ...named("d") },
      ],
    });
  });

  test("has its subagent's waits but not as its own, even if only its lane is asked for", async () => {
    const child = open(
      { at: "assistant.retry_wait", attempt: 2, notBefore: 9 },
      { id: "a", parent: { lane: "main", invocationId: "a" } },
      "helper/a",
    );
    const records = [lane("idle"), child, ask("a"), open(among(call("a", "effect_pending")))];
    const [main, ...others] = await snapshotsOf(records, { lane: "main" });
    expect([main.transcript.length, main.operation.retry, others]).toEqual([1, undefined, []]);
    expect(main.operation.waits).toEqual([
      { kind: "child", invocationId: "a", lane: "helper/a" },
      { kind: "retry", lane: "helper/a", until: 9, attempt: 2, maxAttempts: 3 },
    ]);
    expect((await snapshotsOf(records)).map(({ lane }) => lane)).toEqual(["helper/a", "idle", "main"]);
  });
});

test.each([
  ["running", undefined],
  ["running", { kind: "request" }],
  ["resumable", undefined],
])("the progress of an operation that is %s before %j has no lists that would be empty", (status, action) => {
  expect(operationProgress(operation({}), { status }, action)).toEqual({ status, action });
  const held = operation({ at: "assistant.retry_wait", notBefore: 9, quota: { key: "acme", until: 9 } });
  expect(operationProgress(held, { status }, action)).toEqual({
    status,
    action,
    waits: [{ kind: "quota", key: "acme", until: 9 }],
  });
});
