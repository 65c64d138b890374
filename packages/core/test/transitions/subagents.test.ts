// Subagents, the budgets that they spend, and the marks that link them to their calls.
import * as core from "@keelson/core/internal";
import { completeUsage } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ASKED,
  draftAfter,
  eventsOf,
  identity,
  idOf,
  play,
  READY,
  standing,
  user,
  writesOf,
} from "../stories/drafts.ts";

const CALLING = `${ASKED}; respond calls=helper; run helper replay=safe`;
const STARTED = `${CALLING}\nchild: background Look call=helper\nresult helper Started; checkpoint; request; respond Started`;
const CHILD_ANSWERS = "child: start; child: checkpoint; child: request; child: respond Found tokens=7";
/** The parent's run has had two turns and ended, and its subagent's report has begun another. */
const WOKEN = `${STARTED}; finish\n${CHILD_ANSWERS}\nchild: finish`;

const budgets = ({ state }) =>
  state.budgets &&
  Object.entries(state.budgets).map(([key, { turns, usage }]) => [key, turns, usage.totalTokens]);
const queued = ({ state }) =>
  state.inbox.map((item) => `${item.kind} ${core.reporterOf(item)?.lane ?? "user"}`);

test("a background subagent works for its parent's actor, and is listed with the start of its task", async () => {
  const draft = await draftAfter(
    "prompt Go actor=ann; start; checkpoint; request; respond calls=helper; run helper cents=5",
  );
  const [id, task] = [idOf(draft, "helper"), "x".repeat(201)];
  play(draft, `child: background ${task} call=helper`);
  const { meta } = draft.onLane("child").operation;
  expect([meta.id, meta.actor, meta.background]).toEqual([
    id,
    "ann",
    {
      lane: "main",
      budget: "run/op1",
      runId: "op1",
      toolCallId: "c0",
      toolName: "helper",
      args: { cents: 5 },
    },
  ]);
  const listed = { id, name: "helper", lane: "child", task: core.clipText(task, 200), startedAt: 1000 };
  expect(eventsOf(draft, "background_update")).toEqual([{ background: [listed] }]);

  core.awaitBackground(draft, draft.state.background[0], "waiter");
  core.awaitBackground(draft, draft.state.background[0], "waiter");
  expect(eventsOf(draft, "background_update").slice(1)).toEqual([
    { background: [{ ...listed, awaitedBy: "waiter" }] },
  ]);
});

test.each([
  ["delegate", undefined],
  ["background", true],
])("a run that %s starts is linked to its call for good", async (input, background) => {
  const draft = await draftAfter(CALLING);
  play(draft, `child: ${input} Look call=helper`);
  const taskId = draft.onLane("child").state.tipId;
  expect(writesOf(draft, "subagent")).toEqual([
    {
      name: "helper",
      task: "Look",
      taskId,
      lane: "child",
      invocationId: idOf(draft, "helper"),
      parent: { lane: "main", runId: "op1" },
      background,
      startedAt: 1000,
    },
  ]);
  draft.plan.now = 2000;
  play(draft, `${CHILD_ANSWERS}; child: finish`);
  expect(writesOf(draft, "subagent.end")).toEqual([
    { status: "completed", endedAt: 2000, tokens: 7, costUsd: 0, unpricedTokens: 7 },
  ]);
});

describe("a report", () => {
  const REPORTED = `${STARTED}\n${CHILD_ANSWERS}\nchild: finish; follow-up Mine`;

  test("is a sent steer that carries its budget", async () => {
    const draft = await draftAfter(REPORTED);
    expect(draft.state.inbox[0]).toMatchObject({
      kind: "steer",
      sendId: `subagent/${idOf(draft, "helper")}`,
      budget: "run/op1",
    });
    expect(draft.state.background).toBeUndefined();
  });

  test.each([
    [undefined, ["followUp user", "nextRun child"]],
    [null, ["followUp user", "nextRun child"]],
    ["ann", ["steer child", "followUp user"]],
  ])(
    "is held for the next prompt by an abort that is confined to %s, and other input stays",
    async (ifActor, inbox) => {
      const draft = await draftAfter(REPORTED);
      core.cancelBackground(draft, { ifActor });
      expect(queued(draft)).toEqual(inbox);
      expect(eventsOf(draft, "queue_update")).toHaveLength(ifActor ? 0 : 1);
    },
  );

  test("is dropped when a tool tells the model in its place", async () => {
    const draft = await draftAfter(`${REPORTED}; append`);
    core.dropReport(draft, { lane: "other" });
    expect(draft.state).toBe(draft.lane.state);
    core.dropReport(draft, { lane: "child" });
    expect(queued(draft)).toEqual(["followUp user", "write user"]);
  });

  test("is not given by a subagent that was dismissed, whose budget goes with it", async () => {
    const draft = await draftAfter(`${STARTED}; finish`);
    core.cancelOperation(draft.onLane("child"), "dismissed");
    play(draft, "child: wind-down");
    expect([queued(draft), budgets(draft), draft.state.operation]).toEqual([[], undefined, null]);
  });
});

test("an abort of background subagents names those that it stops, and passes over another actor's", async () => {
  const draft = await draftAfter(STARTED);
  expect(core.cancelBackground(draft, { ifActor: "ann" })).toEqual([]);
  const stopped = core.cancelBackground(draft, { ifActor: null });
  expect(stopped.map(({ id }) => id)).toEqual([idOf(draft, "helper")]);
});

describe("a budget", () => {
  test("counts the spend of a run and its subagents, the turns of that run alone, and goes with the last run that it binds", async () => {
    const draft = await draftAfter(WOKEN);
    expect([draft.operation.state.tally.budget, budgets(draft)]).toEqual(["run/op1", [["run/op1", 2, 27]]]);
    play(draft, "start; checkpoint; request; respond Thanks");
    expect(budgets(draft)).toEqual([["run/op1", 2, 37]]);
    play(draft, "finish");
    expect(budgets(draft)).toBeUndefined();
  });

  test("is shared by a second subagent, and kept apart from a later prompt's", async () => {
    const again = (lane, call) =>
      `respond calls=${call}; run ${call}\n${lane}: background Look call=${call}\nresult ${call} Started; checkpoint; request`;
    const draft = await draftAfter(
      `${ASKED}; ${again("a", "helper")}\na: start; a: checkpoint; a: request; a: respond Found tokens=7\n${again("b", "look")}; respond Done; finish\n${ASKED}; ${again("c", "pay")}`,
    );
    expect(budgets(draft)).toEqual([
      ["run/op1", 3, 37],
      ["run/op2", 0, 10],
    ]);
    play(draft, "a: abort; a: wind-down");
    expect(draft.state.budgets).toBe(draft.lane.state.budgets);
    play(draft, "b: abort; b: wind-down");
    expect(budgets(draft)).toEqual([["run/op2", 0, 10]]);
  });

  test.each([
    [{ maxTurns: 2 }, "2 turns (limits.maxTurns)"],
    [{ maxTokens: 27 }, "27 tokens (limits.maxTokens)"],
  ])("of %o stops the run that a report wakes", async (settings, limit) => {
    const draft = await draftAfter(`${WOKEN}\nstart; checkpoint`, settings);
    expect(draft.state.lastResult.error).toEqual({
      code: "limit_reached",
      message: `The run reached its limit of ${limit}. Prompt again to go on.`,
    });
  });

  test("does not count its turns against a subagent", async () => {
    const draft = await draftAfter(`${STARTED}; finish\nchild: start; child: checkpoint`, { maxTurns: 2 });
    expect(standing(draft.onLane("child"))).toBe("assistant.ready");
  });

  test.each([
    ["steer More; checkpoint", undefined],
    ["checkpoint; request; respond Thanks; follow-up More; checkpoint", undefined],
    ["append Note; checkpoint", "run/op1"],
  ])("is left by a woken run only for a caller's message: %s", async (inputs, budget) => {
    expect((await draftAfter(`${WOKEN}\nstart; ${inputs}`)).operation.state.tally.budget).toBe(budget);
  });

  test.each([
    ["a report", "next-run Later", {}, "run/op1"],
    ["a caller's message too", "send Mine", {}, undefined],
    ["a prompt", "clock 1000", { messages: [user("Go")] }, undefined],
    ["limits", "clock 1000", { limits: {} }, undefined],
  ])(
    "is inherited only by a run that no caller has asked for: one with %s",
    async (_, inputs, run, budget) => {
      const draft = await draftAfter(
        `${STARTED}; finish\n${CHILD_ANSWERS}; set hosting=stand-in\n${inputs}; child: finish`,
      );
      core.beginRun(draft, { messages: [], ...run });
      expect(draft.operation.state.tally.budget).toBe(budget);
    },
  );
});

describe("a charge", () => {
  const usage = completeUsage({ input: 5, totalTokens: 5 });
  const tokens = (draft) => draft.operation.state.tally.usage.totalTokens;

  test("on an idle lane is only a row", async () => {
    const draft = await draftAfter();
    core.charge(draft, { id: "row", source: "tool", usage });
    const row = {
      id: "row",
      timestamp: 1000,
      lane: "main",
      source: "tool",
      usage,
      seq: draft.plan.around.lastSeq + 1,
    };
    expect([eventsOf(draft, "usage"), draft.state]).toEqual([[{ row }], draft.lane.state]);
  });

  test.each([
    [undefined, 10],
    [{ input: 0, output: 0, known: true }, 0],
  ])("for a model with the price %o leaves %i tokens unpriced", async (cost, unpriced) => {
    const draft = await draftAfter(READY, { models: { m: { cost } } });
    for (const id of ["one", "two"])
      core.charge(draft, { id, source: "assistant", model: identity("m"), usage });
    expect(draft.operation.state.tally.unpricedTokens).toBe(unpriced);
  });

  test("goes up to a background subagent and its budget, but not to a call that only waits for that", async () => {
    const draft = await draftAfter(
      `${CALLING}\nchild: background Look call=helper\nchild: start; child: checkpoint; child: request; child: respond calls=deeper; child: run deeper\ngrandchild: delegate Dig from=child call=deeper`,
    );
    core.awaitBackground(draft, draft.state.background[0], idOf(draft, "helper"));
    const lanes = [draft.onLane("grandchild"), draft.onLane("child"), draft];
    core.charge(lanes[0], { source: "tool", usage });
    expect([lanes.map(tokens), budgets(draft)]).toEqual([[5, 15, 10], [["run/op1", 0, 25]]]);
    expect(core.capsOf(lanes[0]).map((cap) => cap.usage.totalTokens)).toEqual([5, 15, 25]);
  });

  test("goes on with its run's stretch of the ledger, unless it is the application's or the clock has gone back", async () => {
    const draft = await draftAfter(`${ASKED}; respond Done`);
    const { stretch } = draft.operation.state.tally;
    const written = () =>
      draft.plan.writes.flatMap(({ value }) => (value?.sums ? [[value.firstSeq, value.lastSeq]] : []));
    for (const source of ["application", "tool"]) core.charge(draft, { source, usage });
    draft.plan.now = 999;
    core.charge(draft, { source: "tool", usage });
    core.endOperation(draft, { kind: "completed" });
    const [own, next, last] = eventsOf(draft, "usage").map(({ row }) => row.seq);
    expect(written()).toEqual([
      [own, own],
      [stretch.firstSeq, next],
      [last, last],
    ]);
  });

  test("that could not be priced is never made under a cap on cost", async () => {
    const draft = await draftAfter(READY, { limits: { maxCostUsd: 1 } });
    expect(draft.state.lastResult.error).toEqual({
      code: "configuration_error",
      message: expect.stringContaining("limits.maxCostUsd cannot work with p/m"),
    });
  });
});

describe("a drive that takes up a run", () => {
  const CALLED = `${ASKED}; respond calls=pay,look\nclock 2000`;

  test.each([
    ["a request in flight", `${READY}\nclock 2000\nrequest`, 2000],
    [
      "a summary in flight",
      `${ASKED}; respond Done; finish; navigate Go summarize=true; decide-summary\nclock 2000\nrequest-summary`,
      2000,
    ],
    ["tools that have started", `${CALLED}\nrun look\nclock 3000\nrun pay`, 3000],
    ["a tool and a sibling's result", `${CALLED}\nrun pay look\nclock 3000\nresult look Found`, 3000],
    [
      "a tool whose subagent has worked",
      `${CALLED}\nrun pay\nclock 3000\nchild: delegate Help call=pay`,
      3000,
    ],
  ])("with %s knows that its process was lost, and since when", async (_, script, since) => {
    const pickup = core.pickupOf((await draftAfter(script)).classified(), 3001, 7);
    expect(pickup).toEqual({ kind: "pickup", at: 3001, afterSeq: 7, since, lost: true });
  });

  test.each([
    ["that could move at once", READY, 1000],
    ["whose retry was due", `${ASKED}; respond fails=transient`, 1100],
    ["whose quota had room", `${READY}; quota-holds until=9000 asksAt=3000`, 9000],
    [
      "whose sleep was over",
      `${ASKED}; respond calls=pay; run pay replay=safe; await pay sleep until=5000; stop pay`,
      5000,
    ],
  ])("%s marks the downtime from a second on", async (_, script, since) => {
    const operation = (await draftAfter(script)).classified();
    expect(core.pickupOf(operation, since + 999, 7)).toBeUndefined();
    expect(core.pickupOf(operation, since + 1000, 7)).toEqual({
      kind: "pickup",
      at: since + 1000,
      afterSeq: 7,
      since,
    });
  });

  test.each([
    ["was aborted", `${READY}; abort`],
    ["waits for a person", `${ASKED}; respond calls=pay; ask pay`],
    ["waits for a subagent", `${CALLING}\nchild: delegate Help call=helper\npause helper`],
  ])("that %s marks no downtime", async (_, script) => {
    expect(core.pickupOf((await draftAfter(script)).classified(), 90_000, 7)).toBeUndefined();
  });
});
