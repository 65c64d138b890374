// docs/quotas.md, "What is counted".
import {
  counterKey,
  estimateOf,
  labelled,
  NOTHING,
  periodEnd,
  plus,
  quotasFor,
  raise,
  recount,
  spentBy,
  usageAt,
  writtenBy,
} from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { MODEL, reply, tokens, usage } from "../context/support.ts";
import { ago, counter, ESTIMATE, NOW, quota, SECOND } from "./support.ts";

describe("a request's amount", () => {
  // A dollar for each token of input, and two for each of output.
  const request = {
    model: { ...MODEL, cost: { input: 1e6, output: 2e6 } },
    options: {},
    inputTokens: 100,
    thinks: false,
  };
  const listed = (input, output) => ({ requests: 0, tokens: input + output, costUsd: input + 2 * output });

  test.each([
    [0, {}, 1024, 921.6],
    [1000, {}, 2524, 2271.6],
    [3000, {}, 4000, Number.POSITIVE_INFINITY],
    [0, { maxTokens: 500 }, 500, Number.POSITIVE_INFINITY],
  ])("with %i written under %j, the estimate runs ahead to %i", (written, options, output, goodUntil) => {
    expect(estimateOf({ ...request, options }, written)).toEqual({
      amount: { ...listed(100, output), requests: 1 },
      goodUntil: expect.closeTo(goodUntil),
    });
  });

  test.each([undefined, { input: -1, output: -1 }])("a price of %j counts as nothing", (cost) => {
    expect(estimateOf({ ...request, model: { ...MODEL, cost } }).amount).toEqual({
      requests: 1,
      tokens: 1124,
      costUsd: 0,
    });
  });

  test.each([
    [false, 5, 50],
    [true, 5, 500],
    [true, 0.1, 50],
    [true, 60, 4000],
  ])(
    "with thinking %s, after %d seconds and 50 tokens, %i are taken to be written",
    (thinks, seconds, written) => {
      expect(writtenBy({ ...request, thinks }, 50, seconds * SECOND)).toBe(written);
    },
  );

  const reporting = (output) => ({ usage: { ...usage(90, output), cost: { total: 7 } } });
  const reported = (output) => ({ requests: 0, tokens: 90 + output, costUsd: 7 });
  const [ERROR, ABORTED] = [{ stopReason: "error" }, { stopReason: "aborted" }];

  test.each([
    ["ends and reports", reply(tokens(30), reporting(10)), {}, reported(10)],
    [
      "reports as many dollars as tokens",
      reply("A", { usage: { ...usage(7, 0), cost: { total: 7 } } }),
      {},
      { requests: 0, tokens: 7, costUsd: 7 },
    ],
    ["reports nothing", reply(tokens(30)), {}, listed(100, 30)],
    ["is cut", reply(tokens(30), { ...ERROR, ...reporting(10) }), {}, plus(reported(10), listed(0, 20))],
    [
      "is aborted",
      reply(tokens(30), { ...ABORTED, ...reporting(10) }),
      {},
      plus(reported(10), listed(0, 20)),
    ],
    ["is cut, and reports more than was seen", reply([], { ...ERROR, ...reporting(10) }), {}, reported(10)],
    ["is refused", reply([], ERROR), { failure: { status: 400, retryable: true } }, NOTHING],
    [
      "is refused, and reports",
      reply([], { ...ERROR, ...reporting(0) }),
      { failure: { status: 400 } },
      reported(0),
    ],
    ["finds no connection", reply([], ERROR), { failure: { unreachable: true, retryable: true } }, NOTHING],
    ["fails before it is sent", reply([], ERROR), {}, NOTHING],
    ["is cut off unanswered", reply([], ERROR), { failure: { status: 200, retryable: true } }, undefined],
    ["is stopped unanswered", reply([], ERROR), { wasAborted: true }, undefined],
    ["ends as aborted, unanswered", reply([], ABORTED), {}, undefined],
  ])("of one that %s", (_, message, { failure, wasAborted = false }, amount) => {
    expect(spentBy(request, { message, failure }, { elapsedMs: 0, wasAborted })).toEqual(amount);
  });
});

describe("a counter", () => {
  const recounted = (stored, estimate, amounts, per = "minute") =>
    recount([quota({ per })], [counter(stored)], NOW, estimate, amounts)[0];
  const spent = ago(2, { requests: 2, tokens: 60, costUsd: 1 });

  test.each([5, 40])("swaps the estimate of %i seconds ago for what the request came to", (seconds) => {
    const estimate = ago(seconds, ESTIMATE);
    expect(recounted({ open: [estimate] }, estimate, [spent])).toEqual({
      value: { open: [], used: [spent], typical: { requests: 1, tokens: 30, costUsd: 0.5 }, lines: [] },
      expiresAt: NOW + 58 * SECOND,
    });
  });

  test("keeps the other estimates of that second, and no trace of rounding", () => {
    const [first, second] = [ago(5, { costUsd: 0.1 }), ago(4.5, { costUsd: 0.2 })];
    const [{ value: both }] = raise([quota()], [counter({ open: [first] })], NOW, second);
    expect(both.open).toEqual([ago(4.5, { requests: 2, costUsd: 0.1 + 0.2 })]);
    const { value: one } = recounted(both, first, []);
    expect(one.open).toEqual([ago(4.5, { costUsd: expect.closeTo(0.2) })]);
    expect(recounted(one, second, [])).toEqual({ value: { open: [], used: [], lines: [] }, expiresAt: NOW });
  });

  test("loses nothing to an estimate that no longer counts, and gains no empty sum", () => {
    expect(recounted({ used: [spent] }, ago(200), [ago(9, NOTHING)]).value.used).toEqual([spent]);
  });

  test.each([
    ["minute", [3, 1.5, 2, 1], [ago(3), ago(1.5, { requests: 2 }), ago(1)]],
    ["hour", [1, 61, 60], [ago(61), ago(1, { requests: 2 })]],
    ["day", [1, 40_000, 50_000], [ago(1, { requests: 2 })]],
  ])(
    "of a %s sums requests from %j seconds ago by slices, at the time of the latest",
    (per, seconds, used) => {
      expect(
        recounted(
          {},
          undefined,
          seconds.map((each) => ago(each)),
          per,
        ).value.used,
      ).toEqual(used);
    },
  );

  test("of a day keeps estimates apart by the second, so that each binds in its time", () => {
    const [{ value }] = raise([quota({ per: "day" })], [counter({ open: [ago(20)] })], NOW, ago(1));
    expect(value.open).toEqual([ago(20), ago(1)]);
    expect(recounted(value, ago(20), [], "day").value.open).toEqual([ago(1)]);
  });

  test("shows its use with the estimates under way", () => {
    const stored = counter({ open: [ago(1, ESTIMATE)], used: [ago(60), spent] });
    expect(usageAt(stored, "minute", NOW)).toEqual({ requests: 3, tokens: 160, costUsd: 1.5, waiting: 0 });
    expect(usageAt(undefined, "minute", NOW)).toEqual({ ...NOTHING, waiting: 0 });
  });

  test("never goes below nothing", () => {
    expect(plus(ESTIMATE, ESTIMATE, -2)).toEqual(NOTHING);
  });
});

test.each([
  ["minute", "2026-01-15T12:00:30Z", 2, "2026-01-15T12:02:30Z"],
  ["hour", "2026-01-15T12:30:00Z", 1, "2026-01-15T13:30:00Z"],
  ["day", "2026-01-15T23:59:59.999Z", 1, "2026-01-16"],
  ["day", "2026-01-16", 2, "2026-01-18"],
  ["month", "2028-02-29T23:59:59.999Z", 1, "2028-03-01"],
  ["month", "2026-12-01", 2, "2027-02-01"],
])("a %s from %s, taken %i times, ends at %s", (per, at, periods, end) => {
  expect(periodEnd(per, Date.parse(at), periods)).toBe(Date.parse(end));
});

test("a quota with a provider counts only that one's requests, under a key without its limits", () => {
  const quotas = [quota(), quota({ provider: "acme" }), quota({ provider: "other" })];
  expect([quotasFor(quotas, "acme"), quotasFor(quotas, undefined)]).toEqual([
    quotas.slice(0, 2),
    quotas.slice(0, 1),
  ]);
  expect(counterKey(quota({ requests: 5 }))).toBe("keelson.quota/minute/q");
});

describe("the notes on a counter", () => {
  const limit = quota({ requests: 5 });
  const label = (sessionId, stored, changed) => labelled([limit], sessionId, [stored], NOW, [changed])[0];

  test.each([
    ["the first session's id", "acme/1", undefined, "acme/1"],
    ["of at most 256 characters", "a".repeat(300), undefined, "a".repeat(256)],
    ["then the start that all share", "acme/21", { scope: "acme/11" }, "acme/"],
    ["which never grows", "acme/1", { scope: "acme" }, "acme"],
    ["and is empty if earlier sessions are unknown", "Some", {}, ""],
  ])("the scope is %s", (_, sessionId, stored, scope) => {
    expect(label(sessionId, stored, { value: counter(), expiresAt: 7 })).toEqual({
      value: counter({ quota: limit, scope }),
      expiresAt: 7,
    });
  });

  test("one that did not change is written only if its notes are out of date", () => {
    const current = counter({ quota: limit, scope: "acme", lines: [] });
    const written = { value: current, expiresAt: NOW };
    expect(label("acme", undefined)).toBeUndefined();
    expect(label("acme", current)).toBeUndefined();
    expect(label("acme", { ...current, scope: "acme/1" })).toEqual(written);
    expect(label("acme", { ...current, quota: quota({ requests: 9 }) })).toEqual(written);
  });
});
