// Format 1 stored no marks, so its timelines are worked out from entries and rows alone.
import { REDACTED, unresolved } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  among,
  call,
  charge,
  ended,
  MODEL,
  mark,
  open,
  pinned,
  prompt,
  result,
  text,
  usage,
} from "../records.ts";
import {
  answered,
  downtime,
  entered,
  FAILED,
  ofCall,
  request,
  span,
  spansOf,
  spansSoFar,
  timelineOf,
  waits,
} from "./timelines.ts";

const failed = (startedAt, endedAt, fields) =>
  request(startedAt, endedAt, { error: "Overloaded", ...fields });
const approved = (decidedAt) => ({ approval: { decision: "approved", decidedAt } });
const DECIDED = { decision: "approved" };

describe("a retry's wait", () => {
  test("lies between a failed response and the response that follows it", async () => {
    const records = [
      answered(1, 2, FAILED),
      answered(5, 6),
      answered(7, 8, FAILED),
      prompt("more", 9),
      answered(9, 10, FAILED),
    ];
    expect(await spansOf(...records)).toEqual([
      failed(1, 2),
      span("retry", "", 2, 5),
      request(5, 6),
      failed(7, 8),
      failed(9, 10),
    ]);
  });

  test("is implied only before the run's first mark", async () => {
    const records = [
      answered(1, 2, FAILED),
      answered(5, 6, FAILED),
      mark("fallback", 6, { name: "q/n" }),
      answered(7, 8),
    ];
    expect(await spansOf(...records)).toEqual([
      failed(1, 2),
      span("retry", "", 2, 5),
      failed(5, 6),
      request(7, 8, { inPlaceOf: "q/n" }),
    ]);
  });

  test("does not follow a request that a crash cut off", async () => {
    expect(await spansOf(answered(1, 9, { ...FAILED, recovered: true }), answered(10, 11))).toEqual([
      failed(1, 1, { recovered: true }),
      downtime(1, 9, true),
      request(10, 11),
    ]);
  });

  test.each([
    ["the run's last row", [charge(2), charge(4), charge(6, { runId: "other" })], 4],
    ["the run's start, if it has no row", [], 0],
  ])("that is still going on counts from %s", async (_, rows, startedAt) => {
    const waiting = open({ at: "assistant.retry_wait", attempt: 2, notBefore: 30 });
    expect(await spansSoFar(...rows, waiting)).toEqual([
      span("retry", "", startedAt, undefined, { until: 30 }),
    ]);
  });
});

test("a summary is a row of the run that names no model, and counts from the run's last write before it", async () => {
  const summary = (at, fields) => charge(at, { source: "summary", usage: usage(3, 1), ...fields });
  const others = [summary(10, { model: MODEL }), summary(11, { runId: "other" }), charge(12)];
  const spent = { tokens: 3, costUsd: 1 };
  expect(await spansOf(answered(1, 2), summary(5), summary(8), ...others, answered(20, 21))).toEqual([
    request(1, 2),
    span("summary", "", 2, 5, spent),
    span("summary", "", 5, 8, spent),
    request(20, 21),
  ]);
});

test("a summary with no entry before it counts from its operation's start", async () => {
  const { spans } = await timelineOf([charge(5, { source: "summary" }), ended("run", { startedAt: 3 })]);
  expect(spans).toEqual([span("summary", "", 3, 5, { tokens: 0, costUsd: 0 })]);
});

describe("a question", () => {
  test("counts from the response that made its call", async () => {
    const first = [answered(1, 2), result("a", 12, "", { startedAt: 11, ...approved(10) })];
    expect(await spansSoFar(...first, answered(13, 14), open(among(call("b", "awaiting_approval"))))).toEqual(
      [
        request(1, 2),
        ofCall("approval", 2, 10, DECIDED),
        ofCall("tool", 11, 12),
        request(13, 14),
        ofCall("approval", 14, undefined, { invocationId: "b" }),
      ],
    );
  });

  test("is implied also if the call's later waits have marks", async () => {
    const marks = [waits("a", 12, { kind: "signal", name: "pay" }), waits("a", 15)];
    expect(await spansOf(...marks, result("a", 15, "", { startedAt: 11, ...approved(10) }))).toEqual([
      ofCall("approval", 0, 10, DECIDED),
      ofCall("tool", 11, 12),
      ofCall("signal", 12, 15),
    ]);
  });
});

describe("a subagent's caller", () => {
  const asked = (id, decidedAt) => result(id, 60, "", approved(decidedAt));
  const child = [
    prompt("task", 10, "Look", { parentId: null }),
    ...[answered(10, 11), asked("x", 30), asked("y", 20)],
    ...[answered(39, 40), asked("z", 50)],
    ended("a", { lane: "helper/a" }),
    pinned("helper/a"),
  ];
  const returned = result("a", 70, "", { startedAt: 10, parentId: "prompt" });
  const brief = (spans) =>
    spans.map(({ kind, name, startedAt, endedAt }) => `${kind} ${name} ${startedAt}-${endedAt}`);
  const before = ["subagent pay 10-11", "child pay 11-30", "subagent pay 30-40", "child pay 40-50"];

  test("waits for as long as the subagent has a question open", async () => {
    expect(brief(await spansOf(...child, returned))).toEqual([...before, "subagent pay 50-70"]);
  });

  test("goes on after its last wait when its own mark says, if it has one", async () => {
    expect(brief(await spansOf(...child, entered("a", 55), returned))).toEqual([
      ...before,
      "subagent pay 55-70",
    ]);
  });
});

describe("a crash", () => {
  const recovered = (id, startedAt, at, message) =>
    result(id, at, "", { startedAt, recovered: true, message });
  const erred = (words) => ({ isError: true, content: [text(words)] });

  test("has downtime from the start of the call that it cut off, which includes the replay", async () => {
    expect(await spansOf(recovered("a", 10, 90))).toEqual([
      ofCall("tool", 10, 10, { recovered: true }),
      downtime(10, 90, true),
      ofCall("tool", 90, 90, { again: "replay", untimed: true }),
    ]);
  });

  test.each([unresolved("stopped").content[0].text, REDACTED])(
    "was followed by no replay if the error is %s",
    async (error) => {
      expect(await spansOf(recovered("a", 10, 90, erred(error)))).toEqual([
        ofCall("tool", 10, 10, { recovered: true, unknownOutcome: true, error }),
        downtime(10, 90, true),
      ]);
    },
  );

  test("that cut off several calls has the time that they share, and the next crash has its own", async () => {
    const calls = [
      recovered("a", 1, 5),
      recovered("b", 5, 9),
      recovered("c", 10, 90),
      recovered("d", 20, 95),
      recovered("e", 15, 80),
    ];
    const spans = await spansOf(...calls);
    expect(spans.filter(({ kind }) => kind === "downtime")).toEqual([
      downtime(1, 5, true),
      downtime(5, 9, true),
      downtime(20, 80, true),
    ]);
  });

  test("is not implied by a call that was stopped as it waited, or that never started", async () => {
    const error = "Unknown: it was stopped while it was waiting.";
    expect(await spansOf(recovered("a", 10, 90, erred(error)), recovered("b", undefined, 90))).toEqual([
      ofCall("tool", 10, 90, { error }),
      ofCall("tool", 90, 90, { invocationId: "b" }),
    ]);
  });
});
