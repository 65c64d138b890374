import { addresses, unresolved } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { among, call, charge, delegation, finished, mark, open, result, set, usage } from "../records.ts";
import { answered, downtime, entered, ofCall, request, spansOf, spansSoFar, waits } from "./timelines.ts";

const APPROVAL = { kind: "approval", name: "pay" };
const EXTERNAL = { kind: "external", name: "pay" };
const NAP = { kind: "sleep", name: "nap", until: 40 };
const REPLY = { kind: "signal", name: "reply" };
const APPROVED = { decision: "approved", by: "ada", decidedAt: 20 };
const DECIDED = { decision: "approved", by: "ada" };
const UNKNOWN = unresolved("stopped");

const done = (startedAt, at, fields) => result("a", at, "Refused", { startedAt, ...fields });
const lost = (since, at) => mark("pickup", at, { since, lost: true });

describe("a call", () => {
  test.each([
    ["ran", done(10, 15), ofCall("tool", 10, 15)],
    [
      "threw",
      done(10, 15, { message: { isError: true }, causes: ["Timeout", "Reset"] }),
      ofCall("tool", 10, 15, { error: "Refused: Timeout: Reset" }),
    ],
    [
      "was refused",
      done(undefined, 15, { message: { isError: true } }),
      ofCall("tool", 15, 15, { error: "Refused" }),
    ],
    [
      "was stopped",
      done(10, 15, { message: UNKNOWN }),
      ofCall("tool", 10, 15, { error: UNKNOWN.content[0].text, unknownOutcome: true }),
    ],
  ])("that %s has one span, whether or not its result is an entry yet", async (_, entry, expected) => {
    expect(await spansOf(entry)).toEqual([expected]);
    expect(await spansSoFar(open(among(finished(entry))))).toEqual([expected]);
  });

  test("has no span before it starts, and no second one once it is placed", async () => {
    const calls = [
      call("a", "completed"),
      call("b", "planned"),
      call("c", "effect_pending", { startedAt: 12 }),
    ];
    expect(await spansSoFar(done(10, 15), open(among(...calls)))).toEqual([
      ofCall("tool", 10, 15),
      ofCall("tool", 12, undefined, { invocationId: "c" }),
    ]);
  });

  test("that lasts comes after one that began with it and ended at once", async () => {
    expect(await spansOf(done(10, 15), result("b", 10), result("c", 11, "", { startedAt: 10 }))).toEqual([
      ofCall("tool", 10, 10, { invocationId: "b" }),
      ofCall("tool", 10, 15),
      ofCall("tool", 10, 11, { invocationId: "c" }),
    ]);
  });

  test("has a span for each wait and each time that it goes on, with its spend on the first and its error on the last", async () => {
    const spent = [usage(3, 2), usage(4)].map((each) =>
      charge(50, { entryId: "a", source: "tool", usage: each }),
    );
    const marks = [waits("a", 12, NAP, REPLY), waits("a", 30), entered("a", 31)];
    expect(await spansOf(...marks, done(10, 50, { message: { isError: true } }), ...spent)).toEqual([
      ofCall("tool", 10, 12, { tokens: 7, costUsd: 2, unpricedTokens: 4 }),
      ofCall("sleep", 12, 30, NAP),
      ofCall("signal", 12, 30, REPLY),
      ofCall("tool", 31, 50, { again: "wake", error: "Refused" }),
    ]);
  });

  test.each([
    ["its time, though that is stored later", 12, 40],
    ["once, if its time had passed before it began", 45, 45],
  ])("ends a wait at %s", async (_, from, to) => {
    expect(await spansOf(waits("a", from, NAP), waits("a", 60), done(10, 60))).toEqual([
      ofCall("tool", 10, from),
      ofCall("sleep", from, to, NAP),
    ]);
  });

  test("is not at work between two waits", async () => {
    const state = among(call("a", "effect_pending", { startedAt: 10 }));
    expect(await spansSoFar(waits("a", 12, NAP), waits("a", 20, REPLY), open(state))).toEqual([
      ofCall("tool", 10, 12),
      ofCall("sleep", 12, 20, NAP),
      ofCall("signal", 20, undefined, REPLY),
    ]);
  });
});

describe("a question", () => {
  test("has the decision and who made it, and is followed by the work", async () => {
    const marks = [waits("a", 10, APPROVAL), waits("a", 20)];
    const asked = ofCall("approval", 10, 20, DECIDED);
    expect(await spansOf(...marks, done(21, 25, { approval: APPROVED }))).toEqual([
      asked,
      ofCall("tool", 21, 25),
    ]);
    const decided = among(call("a", "awaiting_approval", { approval: APPROVED }));
    expect(await spansSoFar(...marks, open(decided))).toEqual([asked]);
  });

  test("that is denied has the call's error, and no work follows", async () => {
    const denied = done(undefined, 21, {
      approval: { ...APPROVED, decision: "denied" },
      message: { isError: true },
    });
    expect(await spansOf(waits("a", 10, APPROVAL), waits("a", 20), denied)).toEqual([
      ofCall("approval", 10, 20, { decision: "denied", by: "ada", error: "Refused" }),
    ]);
  });

  test("that was asked again under a new id keeps its own span", async () => {
    const marks = [waits("first", 5, APPROVAL), waits("first", 10), waits("a", 10, APPROVAL)];
    expect(await spansSoFar(...marks, open(among(call("a", "awaiting_approval"))))).toEqual([
      ofCall("approval", 5, 10, { invocationId: "first" }),
      ofCall("approval", 10),
    ]);
  });

  test("for an external result has who gave it and what it cost, and is no work", async () => {
    const marks = [waits("a", 10, APPROVAL), waits("a", 20, EXTERNAL), waits("a", 30)];
    const asked = ofCall("approval", 10, 20, DECIDED);
    const given = done(20, 31, { approval: APPROVED, external: { by: "bob" } });
    expect(await spansOf(...marks, given, charge(31, { entryId: "a", usage: usage(1, 2) }))).toEqual([
      asked,
      ofCall("external", 20, 30, { by: "bob", tokens: 1, costUsd: 2 }),
    ]);
    const resolved = call("a", "awaiting_result", {
      startedAt: 20,
      approval: APPROVED,
      ended: "resolved",
      by: "bob",
    });
    expect(await spansSoFar(...marks, open(among(resolved)))).toEqual([
      asked,
      ofCall("external", 20, 30, { by: "bob" }),
    ]);
  });
});

describe("a subagent", () => {
  const end = { status: "completed", endedAt: 70, tokens: 5, costUsd: 3, unpricedTokens: 1 };
  const { taskId: _, ...link } = delegation("a").value;

  test.each([
    ["its call", undefined, 30],
    ["its own run, if it is in the background", true, 70],
  ])("is on its call's span with what it spent, which ends with %s", async (_, background, endedAt) => {
    const records = [
      delegation("a", { background }),
      set(addresses.delegationEnd("a"), end),
      delegation("stranger"),
    ];
    const subagents = [{ ...link, ...end, runId: "a", background }];
    expect(await spansOf(...records, done(10, 30))).toEqual([
      ofCall("subagent", 10, endedAt, { subagents, tokens: 5, costUsd: 3, unpricedTokens: 1 }),
    ]);
  });
});

describe("downtime", () => {
  const downtimesOf = async (...records) =>
    (await spansOf(...records)).filter(({ kind }) => kind === "downtime");

  test.each([
    [999, undefined, []],
    [1000, undefined, [downtime(10, 1010)]],
    [1, true, [downtime(10, 11, true)]],
    [-5, true, [downtime(5, 5, true)]],
  ])("counts from a second on, or if work was lost: %i ms, lost %s", async (ms, isLost, expected) => {
    expect(await spansOf(mark("pickup", 10 + ms, { since: 10, lost: isLost }))).toEqual(expected);
  });

  test.each([
    ["a response", [answered(1, 50)], 50, 50],
    ["the later of two writes whose clocks disagree", [answered(1, 50), charge(30)], 50, 50],
    ["a charge", [charge(50)], 50, 50],
    ["a subagent's charge", [delegation("a"), done(1, 2), charge(50, { runId: "a" })], 50, 50],
    [
      "no background subagent's charge",
      [delegation("a", { background: true }), done(1, 2), charge(50, { runId: "a" })],
      10,
      10,
    ],
    ["no other run's charge", [charge(50, { runId: "other" }), charge(50, { runId: undefined })], 10, 10],
    ["the start of a wait", [waits("a", 50, REPLY)], 50, 50],
    ["an answer, unless work was lost, since any process can store one", [waits("a", 50)], 50, 10],
  ])("starts at %s", async (_, signs, ifIdle, ifLost) => {
    const later = charge(6000);
    expect(await downtimesOf(...signs, mark("pickup", 5000, { since: 10 }), later)).toEqual([
      downtime(ifIdle, 5000),
    ]);
    expect(await downtimesOf(...signs, lost(10, 5000), later)).toEqual([downtime(ifLost, 5000, true)]);
  });

  test("cuts a request off at its last sign of life", async () => {
    const cut = (startedAt, at) => [lost(startedAt + 1, at), answered(startedAt, at, { recovered: true })];
    expect(await spansOf(...cut(10, 100), ...cut(100, 200), ...cut(300, 400))).toEqual([
      request(10, 11, { recovered: true }),
      downtime(11, 100, true),
      request(100, 101, { recovered: true }),
      downtime(101, 200, true),
      request(300, 301, { recovered: true }),
      downtime(301, 400, true),
    ]);
  });

  test("is followed by the replay of a tool that it cut off", async () => {
    expect(
      await spansOf(lost(12, 100), entered("a", 100, { replay: true }), done(10, 110, { recovered: true })),
    ).toEqual([
      ofCall("tool", 10, 12, { recovered: true }),
      downtime(12, 100, true),
      ofCall("tool", 100, 110, { again: "replay" }),
    ]);
  });

  test("leaves a tool's outcome unknown if it was not replayed, even once its text is erased", async () => {
    expect(await spansOf(lost(12, 100), done(10, 100, { recovered: true }))).toEqual([
      ofCall("tool", 10, 12, { recovered: true, unknownOutcome: true }),
      downtime(12, 100, true),
    ]);
  });

  test("of no length leaves it unknown too", async () => {
    expect(await spansOf(lost(10, 10), done(10, 10, { recovered: true, message: UNKNOWN }))).toEqual([
      ofCall("tool", 10, 10, { recovered: true, unknownOutcome: true, error: UNKNOWN.content[0].text }),
      downtime(10, 10, true),
    ]);
  });

  test("that was over before a request began does not shorten it", async () => {
    expect(await spansOf(lost(1, 5), answered(10, 20, { recovered: true }))).toEqual([
      downtime(1, 5, true),
      request(10, 20, { recovered: true }),
    ]);
  });

  test("does not shorten what no recovery settled", async () => {
    expect(await spansOf(lost(12, 100), answered(9, 110), done(10, 110))).toEqual([
      request(9, 110),
      ofCall("tool", 10, 110),
      downtime(12, 100, true),
    ]);
  });
});
