// docs/quotas.md, "At the limit" and "How exact a limit is".
import { admit, HAD_TURN, NOTHING } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { ago, ask, counter, ESTIMATE, line, NOW, place, quota, SECOND, using } from "./support.ts";

describe("one quota", () => {
  test("a grant stores its estimate, until a period after it may have arrived", () => {
    const estimate = { ...ESTIMATE, at: NOW };
    expect(admit([quota({ requests: 1 })], [undefined], NOW, ESTIMATE)).toEqual({
      result: { kind: "granted", estimate },
      set: [{ value: { open: [estimate], used: [], lines: [] }, expiresAt: NOW + 90 * SECOND }],
    });
  });

  test.each([
    [{ requests: 2 }, { used: [ago(1)] }, "granted"],
    [{ requests: 2 }, { used: [ago(1)], open: [ago(1)] }, "held"],
    [{ requests: 1 }, { used: [ago(59.999)] }, "held"],
    [{ requests: 1 }, { used: [ago(60)] }, "granted"],
    [{ tokens: 500 }, { used: [ago(1, { tokens: 499 })] }, "granted"],
    [{ tokens: 500, requests: 9 }, { used: [ago(1, { tokens: 500 })] }, "held"],
    [{ costUsd: 1 }, { used: [ago(1, { costUsd: 0.999, tokens: 1 })] }, "granted"],
    [{ costUsd: 1 }, { used: [ago(1, { costUsd: 0.9999999999999999 })] }, "held"],
    [{ tokens: 500 }, { open: [ago(29.999, { tokens: 500 })] }, "granted"],
    [{ tokens: 500 }, { open: [ago(30, { tokens: 500 })] }, "held"],
    [{ requests: 1, tokens: 500 }, { used: [ago(1)] }, "held"],
  ])("under %j, with %j, a request is %s", (limits, stored, kind) => {
    expect(ask(limits, counter(stored)).result.kind).toBe(kind);
  });

  test.each([
    [{ requests: 1 }, "1 requests a minute", NOW + 40 * SECOND],
    [{ requests: 9, tokens: 500, per: "hour" }, "500 tokens an hour", NOW + 3580 * SECOND],
    [{ costUsd: 2, per: "day" }, "$2 a day", Date.UTC(2026, 0, 16)],
    [{ costUsd: 0, per: "month" }, "$0 a month", undefined],
  ])("a refusal under %j names %j, and when it has room again", (limits, limit, until) => {
    const { result, stored } = ask(
      { ...limits, onReach: "fail" },
      counter({ used: [ago(20, { tokens: 500, costUsd: 2 })] }),
    );
    expect([result, stored]).toEqual([{ kind: "refused", key: "q", limit, until }, undefined]);
  });

  test("a run that is held draws a number, and its line is kept for as long as it may sleep", () => {
    const { result, stored, lines } = ask({ requests: 2 }, using(2));
    const [{ name }] = lines;
    const until = NOW + 40 * SECOND;
    expect(result).toEqual({
      kind: "held",
      key: "q",
      now: NOW,
      until,
      asksAt: until,
      places: [place(name, NOW)],
    });
    expect(stored).toEqual({
      value: {
        ...using(2, {
          name,
          drawn: NOW + 1,
          served: NOW,
          passed: NOW,
          looksAt: NOW + 30 * SECOND,
          spare: 0,
          misses: 0,
        }),
        typical: { ...NOTHING, requests: 1 },
      },
      expiresAt: NOW + 3630 * SECOND,
    });
  });

  test("a quota that fails runs has no line to wait for", () => {
    expect(ask({ requests: 2, onReach: "fail" }, using(1, line("a", 5))).result.kind).toBe("granted");
  });

  test.each([
    ["the estimate", undefined, 10],
    ["the estimate if requests have had no tokens", { requests: 1, tokens: 0, costUsd: 0 }, 10],
    ["what requests came to", { requests: 1, tokens: 300, costUsd: 0 }, 4],
  ])("room for tokens is reckoned by %s", (_, typical, room) => {
    const kindAt = (ahead) =>
      ask({ tokens: 1000 }, counter({ typical, lines: [line("a", 20)] }), place("a", 100 + ahead)).result
        .kind;
    expect([room - 1, room].map(kindAt)).toEqual(["granted", "held"]);
  });
});

describe("when a turn comes", () => {
  const seconds = ({ result }) => [result.until, result.asksAt].map((at) => (at - NOW) / SECOND);

  test("each run takes the next slot that frees, period after period", () => {
    const stored = counter({ used: [ago(50), ago(5)], open: [ago(25)], lines: [line("a", 9)] });
    const turns = [0, 1, 2, 3, 4, 6].map(
      (ahead) => seconds(ask({ requests: 3 }, stored, place("a", 100 + ahead)))[0],
    );
    expect(turns).toEqual([10, 35, 55, 70, 95, 130]);
  });

  test("under a limit of zero, a run asks again a period later", () => {
    expect(seconds(ask({ requests: 0 }, undefined))).toEqual([60, 60]);
  });

  // Each run asks a second earlier for each of its number, within half of its sleep.
  test.each([
    ["at its turn within five minutes", 9, 280, 280],
    ["or else within five minutes", 10, 340, 300 - 110],
    ["or 0.6 seconds for each that is ahead", 1000, 30_040, 600 - (1100 % 300)],
    ["up to an hour", 10_000, 300_040, 3600 - (10_100 % 1800)],
    ["and no turn is too far for a date", 1e9, 40 + 100_000 * 60, 3600 - ((1e9 + 100) % 1800)],
  ])("a run asks again %s", (_, ahead, until, asksAt) => {
    expect(seconds(ask({ requests: 2 }, using(2, line("a", ahead + 1)), place("a", 100 + ahead)))).toEqual([
      until,
      asksAt,
    ]);
  });

  test.each([
    [2, 50, 50],
    [4, 80, 55],
    [12, 200, 110],
  ])("behind %i other parties, it counts on a period's worth of them or on half", (count, until, asksAt) => {
    const lines = Array.from({ length: count }, (_, at) => line(`party ${at}`, 1));
    const stored = counter({ used: [ago(40), ago(30), ago(10), ago(5)], lines });
    expect(seconds(ask({ requests: 4 }, stored))).toEqual([until, asksAt]);
  });

  test("while room lies unused, it asks when the line next looks for a gap", () => {
    expect(seconds(ask({ requests: 2 }, using(1, line("a", 3, { spare: 1 })), place("a", 101)))).toEqual([
      40, 10,
    ]);
  });
});

describe("several quotas", () => {
  const [shared, own] = [quota({ requests: 2 }, "shared"), quota({ requests: 2 }, "own")];
  const linesOf = ({ set }) => set.map((each) => each?.value.lines);
  const fullFor = (seconds, ...lines) => counter({ used: [ago(60 - seconds, { requests: 2 })], lines });

  test.each([
    [50, 40, "shared"],
    [40, 40, "shared"],
    [40, 50, "own"],
  ])("full for %i and %i seconds, the run stands in line only at %s", (first, second, key) => {
    const { result, set } = admit([shared, own], [fullFor(first), fullFor(second)], NOW, ESTIMATE);
    expect([result.key, result.places.map((each) => each.key)]).toEqual([key, [key]]);
    expect(set.map(Boolean)).toEqual([key === "shared", key === "own"]);
  });

  test.each([
    ["keeps its turn where that has come", 100, [{ key: "shared", per: "minute", ...HAD_TURN }]],
    ["and not where it has yet to come", 101, []],
  ])("a run that another quota holds leaves its line, and %s", (_, number, kept) => {
    const answer = admit([shared, own], [using(1, line("a", 3)), fullFor(50)], NOW, ESTIMATE, [
      place("a", number, "shared"),
    ]);
    expect(answer.result.places).toEqual([place(expect.any(String), NOW, "own"), ...kept]);
    expect(answer.set[0].value).toMatchObject({ open: [], lines: [line("a", 3, { served: 101 })] });
  });

  test("a newcomer has had no turn at a quota that has room", () => {
    const { result, set } = admit([shared, own], [undefined, fullFor(50)], NOW, ESTIMATE);
    expect([result.places.map(({ key }) => key), set[0]]).toEqual([["own"], undefined]);
  });

  test.each([
    ["its turn", {}, "granted"],
    ["a turn at another key", { key: "other" }, "held"],
    ["a turn in another period", { per: "hour" }, "held"],
  ])("a line lets a run pass only if it has had its turn there: %s", (_, more, kind) => {
    const { result } = ask({ requests: 2 }, using(1, line("a", 3)), {
      key: "q",
      per: "minute",
      ...HAD_TURN,
      ...more,
    });
    expect(result.kind).toBe(kind);
  });

  test.each([
    ["a", []],
    ["*1", [line("*1", 3, { served: 101 })]],
  ])(
    "a refusal takes the run out of the line %s, and its party too if that has the line to itself",
    (name, left) => {
      const stored = [using(2, line(name, 3), line("b", 1)), using(2)];
      const answer = admit([shared, { ...own, onReach: "fail" }], stored, NOW, ESTIMATE, [
        place(name, 100, "shared"),
      ]);
      expect([answer.result.kind, ...linesOf(answer)]).toEqual([
        "refused",
        [line("b", 1), ...left],
        undefined,
      ]);
    },
  );
});
