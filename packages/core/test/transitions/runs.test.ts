// How operations begin and end, and the settings that they go by.
import * as core from "@keelson/core/internal";
import { ZERO_USAGE } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ANSWERED,
  ASKED,
  draftAfter,
  eventsOf,
  eventTypes,
  identity,
  placedTexts,
  play,
  READY,
  send,
  user,
  writesOf,
} from "../stories/drafts.ts";

const WHO = { actor: "ann", metadata: { team: 1 } };
const SCHEMA = { type: "object" };
const FAILED = `${ASKED}; respond fails=key`;
const BROKEN = core.failure("provider_error", "Broken.");

test("a run is admitted with who asked for it, and with those of its limits that are not the agent's", async () => {
  const draft = await draftAfter();
  const limits = { maxTurns: 500, maxTokens: 7 };
  core.beginRun(draft, {
    operationId: "mine",
    fingerprint: "print",
    messages: [user("Go")],
    clientData: { page: 1 },
    limits,
    ...WHO,
  });
  const { operation: settings, capture } = draft.lane.settings;
  expect(draft.operation).toEqual({
    meta: {
      id: "mine",
      kind: "run",
      startedAt: 1000,
      fromTipId: null,
      promptEntryIds: [draft.state.tipId],
      settings: { ...settings, limits: { ...settings.limits, maxTokens: 7 } },
      ownLimits: { maxTokens: 7 },
      capture,
      ...WHO,
    },
    state: {
      at: "starting",
      control: { status: "running" },
      capture,
      tally: { turns: 0, usage: ZERO_USAGE, reminders: 0 },
      turn: {},
    },
  });
  expect(draft.placed).toMatchObject([{ clientData: { page: 1 }, ...WHO }]);
  expect(writesOf(draft, "admission")).toEqual([
    {
      operationId: "mine",
      lane: "main",
      kind: "run",
      startedAt: 1000,
      fingerprint: "print",
      limits: { maxTokens: 7 },
    },
  ]);
  expect(eventsOf(draft, "run_start")).toEqual([
    { operation: { id: "mine", kind: "run", startedAt: 1000, actor: "ann", ...core.JUST_BEGUN } },
  ]);
});

test("a run with the agent's own limits stores none, and no empty mark is taken off its lane", async () => {
  const draft = await draftAfter();
  core.beginRun(draft, { messages: [user("Go")], limits: { maxTurns: 500 } });
  expect(writesOf(draft, "admission")).toEqual([
    { operationId: "op1", lane: "main", kind: "run", startedAt: 1000, fingerprint: "" },
  ]);
  expect(draft.plan.writes.filter(({ type }) => type === "delete")).toEqual([]);
});

test("a stored result names its final message and the operation before it", async () => {
  const draft = await draftAfter(
    `${ANSWERED}\nprompt More actor=ann; start; checkpoint; request; respond Done\nclock 2000`,
  );
  const { tipId } = draft.state;
  const { meta, state } = draft.operation;
  play(draft, "finish output=7");
  const record = {
    operation: "run",
    runId: "op2",
    kind: "completed",
    output: 7,
    lane: "main",
    actor: "ann",
    fromTipId: meta.fromTipId,
    tipId,
    startedAt: 1000,
    endedAt: 2000,
    usage: state.tally.usage,
  };
  expect(writesOf(draft, "result")).toEqual([
    { ...record, finalEntryId: tipId, previousId: "op1", unpricedTokens: 10 },
  ]);
  expect(eventsOf(draft, "run_end")).toEqual([
    { result: { ...record, finalMessage: draft.findEntry(tipId).message } },
  ]);
  expect(writesOf(draft, "subagent.end")).toEqual([]);
});

test.each([
  ["set outbox=true\nprompt Go\nset outbox=false", true],
  ["prompt Go\nset outbox=true", true],
  ["prompt Go", false],
  ["set outbox=true\nappend Hi; navigate Hi", false],
])(
  "only a run's result goes to the outbox, if its first or its last process has one: %j",
  async (script, goes) => {
    const draft = await draftAfter(script);
    core.endOperation(draft, BROKEN);
    play(draft, "acknowledge op1");
    const writes = draft.plan.writes.filter(
      ({ key, namespace }) => key === "result/op1" && namespace === core.addresses.outbox().namespace,
    );
    expect(writes.map(({ type }) => type)).toEqual(goes ? ["set", "delete"] : ["delete"]);
  },
);

describe("another try", () => {
  test.each([
    ["has failed", FAILED, "op1", true],
    ["has only a note after it", `${FAILED}; append`, "op1", true],
    ["has a message after it", `${FAILED}; append Mine`, "op1", false],
    ["has completed", ANSWERED, "op1", false],
    ["is not the last", `${FAILED}; ${FAILED}`, "op1", false],
    ["has an open run after it", `${FAILED}; navigate Go`, "op1", false],
    ["has a message waiting after it", `${FAILED}; set hosting=stand-in\nsend More`, "op1", false],
    ["is a navigation", "append Hi; navigate Hi; hook-fails", "op1", false],
    ["never began", "", "op1", false],
  ])(
    "is only for a failed run after which nothing has happened: one that %s",
    async (_, script, runId, can) => {
      expect(core.canRerun(await draftAfter(script), runId)).toBe(can);
    },
  );

  test.each([[{ outputSchema: SCHEMA }], [{ limits: { maxTurns: 2 } }], [{ timeoutMs: 50 }], [undefined]])(
    "keeps the actor and the terms %j",
    async (terms) => {
      const draft = await draftAfter();
      core.beginRun(draft, { messages: [user("Go")], ...WHO, ...terms });
      core.endOperation(draft, BROKEN);
      expect(draft.state.lastResult.terms).toEqual(terms);
      core.rerun(draft, "again");
      const {
        id,
        actor,
        metadata,
        outputSchema,
        ownLimits: limits,
        timeoutMs,
        exclusive,
      } = draft.operation.meta;
      expect({ id, actor, metadata, outputSchema, limits, timeoutMs, exclusive }).toEqual({
        id: "again",
        ...WHO,
        ...terms,
        exclusive: terms && true,
      });
      expect(placedTexts(draft)).toEqual(["Go"]);
      core.endOperation(draft, { kind: "completed" });
      expect(draft.state.lastResult.terms).toBeUndefined();
    },
  );
});

describe("a stand-in", () => {
  const { namespace, key } = core.addresses.sent("main");
  const marks = ({ plan }) =>
    plan.writes
      .filter((write) => write.namespace === namespace && write.key === key)
      .map(({ value = "deleted" }) => value);

  test("marks a lane for its first message, until the last is withdrawn", async () => {
    const draft = await draftAfter("next-run Other", { hosting: "stand-in" });
    const [first] = [send(draft, "One"), send(draft, "Two")];
    play(draft, "withdraw One");
    expect([draft.state.operation, marks(draft)]).toEqual([null, [first.entryId, first.entryId]]);
    play(draft, "withdraw Two; withdraw Other");
    expect(marks(draft).slice(2)).toEqual(["deleted"]);
    expect(writesOf(draft, "send").at(2)).toEqual({ ...first, cancelled: true, fingerprint: "fingerprint" });
  });

  test("leaves a message to the next harness, whose run has the id of the mark", async () => {
    const draft = await draftAfter("send One", { hosting: "stand-in" });
    const [{ entryId }] = draft.state.inbox;
    core.startMarkedRun(draft);
    expect([draft.operation.meta.id, placedTexts(draft), marks(draft).at(-1)]).toEqual([
      entryId,
      ["One"],
      "deleted",
    ]);
  });

  test("leaves a retry too, which comes before the messages that follow it", async () => {
    const draft = await draftAfter(`${FAILED}; set hosting=stand-in`);
    core.rerun(draft, "again");
    expect(core.hasMarkedRun(draft)).toBe(true);
    send(draft, "One");
    expect([draft.state.operation, marks(draft)]).toEqual([null, ["again", "again"]]);
    core.startMarkedRun(draft);
    expect([draft.operation.meta.id, draft.state.rerunId, marks(draft).at(-1)]).toEqual([
      "again",
      undefined,
      "deleted",
    ]);
  });

  test("has its mark taken off by any operation, and begins no second one", async () => {
    const draft = await draftAfter("append Hi; set hosting=stand-in\nsend One; set hosting=agent");
    play(draft, "navigate Hi");
    expect(marks(draft)).toEqual(["deleted"]);
    core.startMarkedRun(draft);
    expect(draft.operation.meta.kind).toBe("navigation");
  });
});

test.each([
  ["has lost its model", "prompt Go; start; set missing=m", "checkpoint"],
  ["has nothing to answer", `${ASKED}; respond Done`, "checkpoint"],
  ["has yet to be answered", "prompt Go; start", "finish"],
])("a run that %s stays at its checkpoint", async (_, script, input) => {
  const draft = await draftAfter(script);
  play(draft, input);
  expect(draft.state).toBe(draft.lane.state);
});

describe("a pinned setting", () => {
  test.each([
    ["model", identity("b"), READY, "", false],
    ["model", identity("b"), READY, "m", true],
    ["model", identity("b"), READY, "pay", false],
    ["activeToolNames", ["look"], READY, "m", false],
    ["activeToolNames", ["look"], READY, "pay", true],
    ["thinkingLevel", "high", READY, "m,pay", false],
    ["thinkingLevel", "high", `${ASKED}; respond fails=transient`, "", true],
  ])(
    "%s reaches a live turn only if that waits, or lacks what is replaced: %j, %s, without %j",
    async (property, value, script, missing, reaches) => {
      const draft = await draftAfter(`${script}\nset missing=${missing}`);
      const { capture } = draft.operation.state;
      core.pinSetting(draft, property, value, true);
      expect(draft.operation.state.capture).toEqual(reaches ? { ...capture, [property]: value } : capture);
      expect(eventsOf(draft, "config_update")).toEqual([
        { property, configuration: { ...draft.lane.configuration, [property]: value } },
      ]);
    },
  );

  test("is captured by the next turn, which otherwise keeps the capture that it has", async () => {
    const same = await draftAfter(READY);
    core.recapture(same);
    expect(same.state).toBe(same.lane.state);
    const pinned = await draftAfter("prompt Go; start; pin-model b driven=true\ncheckpoint");
    expect(pinned.operation.state.capture.model).toEqual(identity("b"));
  });
});

test.each([
  [
    "time-out; time-out",
    { code: "limit_reached", message: "The run reached its limit of 50 ms (timeoutMs)." },
    1,
  ],
  ["time-out; abort", undefined, 1],
  ["abort; time-out", undefined, 0],
])(
  "a run fails for its timeout only if nobody aborts it, and a timeout drains nothing: %s",
  async (inputs, error, queued) => {
    const draft = await draftAfter();
    core.beginRun(draft, { messages: [user("Go")], timeoutMs: 50 });
    play(draft, `steer More; ${inputs}; wind-down`);
    expect([draft.state.lastResult.error, draft.state.inbox.length]).toEqual([error, queued]);
    expect(eventTypes(draft).filter((type) => type === "operation_abort")).toHaveLength(1);
  },
);

test.each([
  ["", undefined],
  ["pay", true],
])(
  "a run that suspends mends its rows in the index, unless it is blocked: without %j",
  async (missing, unindexed) => {
    const draft = await draftAfter(`${ASKED}; respond calls=pay${missing ? "" : "; ask pay"}`, { missing });
    draft.change({ unindexed: true });
    const why = core.suspendOperation(draft, core.RESUME);
    expect([draft.state.unindexed, eventsOf(draft, "run_suspend")]).toEqual([unindexed, [why]]);
  },
);
