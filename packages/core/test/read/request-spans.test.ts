import { describe, expect, test } from "vitest";
import {
  ABORTING,
  charge,
  custom,
  ended,
  MODEL,
  mark,
  open,
  prompt,
  requesting,
  result,
  usage,
} from "../records.ts";
import {
  answered,
  downtime,
  FAILED,
  ofCall,
  request,
  span,
  spansOf,
  spansSoFar,
  timelineOf,
} from "./timelines.ts";

const failed = (startedAt, endedAt) => request(startedAt, endedAt, { error: "Overloaded" });
const retry = (at, until) => mark("retry", at, { name: "", until });
const SUMMARISING = { at: "summary.effect_pending", attempt: 1, task: { goal: {} } };

describe("a timeline", () => {
  const earlier = [prompt("old", 5), answered(5, 5)];
  const own = [custom("note", 5), prompt("first", 5, "Pay\n  the bill"), prompt("second", 5), answered(6, 9)];
  const names = { runId: "run", operation: "run", lane: "main", startedAt: 5, actor: "ada" };
  const steps = { prompt: "Pay the bill", spans: [request(6, 9)] };
  const start = { startedAt: 5, fromTipId: "response5", actor: "ada" };

  test("has an ended run's summary, its first prompt, and nothing of the run before it", async () => {
    const end = { kind: "failed", error: { code: "x", message: "No" }, endedAt: 9, usage: usage(7, 1) };
    const timeline = await timelineOf([...earlier, ...own, ended("run", { ...start, ...end })]);
    expect(timeline).toEqual({ ...names, ...end, ...steps });
  });

  test("has the same of an open run, beside other open runs", async () => {
    const other = open({}, { id: "other" }, "aside");
    const timeline = await timelineOf([...earlier, other, ...own, open({}, start)]);
    expect(timeline).toEqual({ ...names, kind: "open", usage: usage(0), ...steps });
  });

  test("does not exist for an unknown run", async () => {
    expect(await timelineOf([open({})], "unknown")).toBeUndefined();
  });

  test.each([
    ["is open on an empty lane", [open({})]],
    ["ended on an empty lane", [ended("run")]],
    ["moved the tip to older entries", [prompt("old", 1), answered(1, 4), ended("run", { startedAt: 5 })]],
  ])("has no prompt and no span if its operation %s", async (_, records) => {
    expect(await timelineOf(records)).toMatchObject({ prompt: "", spans: [] });
  });

  test.each([
    [256, 100_001, 7],
    [257, 100_001, undefined],
    [257, 100_000, 7],
  ])(
    "after %i rows stamped %i, a run that ended at 100000 finds a cost of %s",
    async (count, at, costUsd) => {
      const others = Array.from({ length: count }, () => charge(at, { runId: "later" }));
      const own = charge(2, { entryId: "a", usage: usage(0, 7) });
      const [tool] = await spansOf(result("a", 2, "", { startedAt: 1 }), others, own);
      expect(tool.costUsd).toBe(costUsd);
    },
  );
});

describe("a request", () => {
  test.each([
    ["is aborted", { stopReason: "aborted", errorMessage: "Cut" }, "Aborted."],
    ["fails at length", { stopReason: "error", errorMessage: "x".repeat(301) }, "x".repeat(300)],
  ])("that %s has a short error", async (_, message, error) => {
    expect(await spansOf(answered(1, 2, { message }))).toEqual([request(1, 2, { error })]);
  });

  test("with no stored start takes no time", async () => {
    expect(await spansOf(answered(undefined, 2))).toEqual([request(2, 2)]);
  });

  test.each([
    ["has a cost", 2, {}, undefined],
    ["is known to be free", 0, { model: MODEL, unpricedTokens: 0 }, undefined],
    ["has no price", 0, { model: MODEL }, 7],
    ["is not the free one", 0, { model: { ...MODEL, modelId: "other" }, unpricedTokens: 0 }, 7],
    ["is not named in the ledger", 0, { unpricedTokens: 0 }, 7],
  ])("counts its unpriced tokens if its model %s", async (_, costUsd, row, unpricedTokens) => {
    const spans = await spansOf(answered(1, 2, { message: { usage: usage(7, costUsd) } }), charge(2, row));
    expect(spans).toEqual([request(1, 2, { tokens: 7, costUsd, unpricedTokens })]);
  });

  test.each(["request", "probe", "summary"])(
    "of the kind %s that left no response has its mark's span",
    async (kind) => {
      const facts = { provider: "q", error: "No", tokens: 3, costUsd: 1 };
      const marks = [mark(kind, 4, { startedAt: 1, model: "n", ...facts }), mark(kind, 6, { startedAt: 5 })];
      expect(await spansOf(...marks)).toEqual([span(kind, "n", 1, 4, facts), span(kind, "", 5, 6)]);
    },
  );

  test("to a fallback names the model that it replaces, and the next does not", async () => {
    const spans = await spansOf(mark("fallback", 1, { name: "q/n" }), answered(1, 2), answered(3, 4));
    expect(spans).toEqual([request(1, 2, { inPlaceOf: "q/n" }), request(3, 4)]);
  });

  test.each([
    ["request", requesting(7), span("request", "m", 7, undefined, { provider: "p" })],
    [
      "probe",
      { ...requesting(7), turn: { recovery: { asked: "probe" } } },
      span("probe", "m", 7, undefined, { provider: "p" }),
    ],
    [
      "changed request",
      { ...requesting(7), turn: { recovery: { asked: [] } } },
      span("request", "m", 7, undefined, { provider: "p" }),
    ],
    ["summary", { ...SUMMARISING, since: 7 }, span("summary", "", 7)],
    ["summary of format 1", SUMMARISING, span("summary", "", 4)],
  ])("in flight has no end: a %s", async (_, state, expected) => {
    const spans = await spansSoFar(answered(1, 2), answered(3, 4), open(state));
    expect(spans).toEqual([request(1, 2), request(3, 4), expected]);
  });

  test("in flight that format 1 did not time, with no entry before it, starts with its operation", async () => {
    const { spans } = await timelineOf([open(SUMMARISING, { startedAt: 3 })]);
    expect(spans).toEqual([span("summary", "", 3)]);
  });

  test("follows the calls of the response before it, though all have one time", async () => {
    const tool = (id) => result(id, 0, "", { startedAt: 0 });
    const second = { ...answered(0, 0), id: "second" };
    expect(await spansOf(answered(0, 0), tool("a"), second, tool("b"))).toEqual([
      request(0, 0),
      ofCall("tool", 0, 0),
      request(0, 0),
      ofCall("tool", 0, 0, { invocationId: "b" }),
    ]);
  });
});

describe("a wait between requests", () => {
  test("lasts until the next request begins, and the last one until the run ends", async () => {
    expect(await spansOf(answered(1, 2, FAILED), retry(2, 7), answered(8, 9, FAILED), retry(9, 20))).toEqual([
      failed(1, 2),
      span("retry", "", 2, 8, { until: 7 }),
      failed(8, 9),
      span("retry", "", 9, 100_000, { until: 20 }),
    ]);
  });

  test("goes on when it is renewed, and ends when one of another kind or name begins", async () => {
    const quota = (at, name, until) => mark("quota", at, { name, until });
    const marks = [retry(1, 2), quota(2, "", 3), quota(3, "acme", 5), quota(4, "acme", 9)];
    expect(await spansOf(...marks, answered(9, 10))).toEqual([
      span("retry", "", 1, 2, { until: 2 }),
      span("quota", "", 2, 3, { until: 3 }),
      span("quota", "acme", 3, 9, { until: 9 }),
      request(9, 10),
    ]);
  });

  test.each([
    ["the time that its state has now", {}, 30],
    ["no time once it is aborted", { control: ABORTING }, undefined],
  ])("of an open run shows %s", async (_, control, until) => {
    const state = { at: "assistant.retry_wait", attempt: 2, notBefore: 30, ...control };
    const spans = await spansSoFar(mark("quota", 2, { name: "acme", until: 7 }), open(state));
    expect(spans).toEqual([span("quota", "acme", 2, undefined, { until })]);
  });

  test("for a deferred response includes the poll in flight", async () => {
    const deferred = answered(1, 2, { message: { stopReason: "deferred" } });
    const polling = {
      ...requesting(8),
      at: "deferred.effect_pending",
      sourceId: "x",
      handle: {},
      poll: 1,
      pollAt: 7,
    };
    expect(await spansSoFar(deferred, open(polling))).toEqual([
      request(1, 2),
      span("deferred", "m", 2, undefined, { until: 7 }),
    ]);
    expect(await spansOf(deferred, answered(8, 9))).toEqual([
      request(1, 2),
      span("deferred", "m", 2, 8),
      request(8, 9),
    ]);
  });

  test.each([
    [999, []],
    [1000, [span("retry", "", 5000, 6000)]],
  ])("makes way for downtime, and goes on after it only for a second or more: %i ms", async (gap, rest) => {
    const next = 5000 + gap;
    expect(await spansOf(retry(2), mark("pickup", 5000, { since: 7 }), answered(next, next))).toEqual([
      span("retry", "", 2, 7),
      downtime(7, 5000),
      ...rest,
      request(next, next),
    ]);
  });

  test("that is still going on is cut by each downtime within it, and not by the one that led to it", async () => {
    const pickup = (since, at) => mark("pickup", at, { since });
    const state = { at: "assistant.retry_wait", attempt: 2, notBefore: 9000 };
    const wait = (startedAt, endedAt) => span("retry", "", startedAt, endedAt, { until: 9000 });
    expect(
      await spansSoFar(pickup(0, 2000), retry(2000), pickup(2000, 4000), pickup(5000, 7000), open(state)),
    ).toEqual([
      downtime(0, 2000),
      wait(2000, 2000),
      downtime(2000, 4000),
      wait(4000, 5000),
      downtime(5000, 7000),
      wait(7000),
    ]);
  });
});
