import * as core from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  ANSWERED,
  amendTurn,
  draftAfter,
  eventsOf,
  identity,
  play,
  READY,
  standing,
  user,
} from "../stories/drafts.ts";
import { MODEL } from "../stories/inputs.ts";

const BILLED = { retryable: true };
const OUTAGE = { retryable: true, outage: true };
const ALONE = { ...OUTAGE, alone: true };
const UNREACHABLE = { retryable: true, unreachable: true };
const NO_CREDIT = { retryable: false, outOfQuota: true };
const BAD_KEY = { retryable: false };
const REFUSED = { retryable: false, refused: true };
const OVERFLOW = { retryable: false, overflow: true };

const pass = (draft, id, failure) =>
  core.passOver(draft, `${id} failed.`, { ...failure, model: identity(id) });
const left = (draft) => core.modelsLeft(draft).map(({ id }) => id);
const tried = (draft, id) => draft.operation.state.turn.tried.find(({ name }) => name === `p/${id}`);

test.each([
  [BILLED, true],
  [NO_CREDIT, true],
  [BAD_KEY, false],
  [{ ...BILLED, overflow: true }, false],
  [{ ...BILLED, filtered: true }, false],
])("a model that fails with %o is down: %s", (failure, isDown) => {
  expect(core.isDown(failure)).toBe(isDown);
});

test.each([
  [BILLED, { strikes: 1, halvings: 0, passed: true }, ["c"], false],
  [OUTAGE, { strikes: 0, halvings: 0, passed: true }, ["c"], false],
  [UNREACHABLE, { strikes: 0, halvings: 0, passed: true }, ["c"], false],
  [NO_CREDIT, { strikes: 0, halvings: 0, passed: true }, ["c"], false],
  [OVERFLOW, { strikes: 0, halvings: 1, passed: false }, ["b", "c"], false],
  [REFUSED, { strikes: 3, halvings: 0, passed: true }, ["c"], true],
  [BAD_KEY, { strikes: 0, halvings: 0, passed: true }, [], true],
])(
  "a fallback that fails with %o is recorded as %o, and leaves %o",
  async (failure, record, models, isTold) => {
    const draft = await draftAfter(READY, { fallback: "b,c" });
    pass(draft, "m", OUTAGE);
    pass(draft, "b", failure);
    const [model, error] = [identity("b"), "b failed."];
    expect(tried(draft, "b")).toEqual({
      name: "p/b",
      error,
      failure: { ...failure, model, retryAfter: { at: 1000 } },
      ...record,
    });
    expect(left(draft)).toEqual(models);
    expect(eventsOf(draft, "fallback_failed")).toEqual(isTold ? [{ model, error }] : []);
  },
);

test.each([
  ["m", "", BILLED],
  ["m", "m", BILLED],
  ["m", "b", REFUSED],
  ["b", "b,c", { retryable: false, filtered: true }],
  ["b", "b,c", { retryable: true, overflow: true }],
])("a failure of %s with the fallbacks %j is the attempt's own: %o", async (id, fallback, failure) => {
  const draft = await draftAfter(READY, { fallback });
  expect(pass(draft, id, failure)).toEqual({
    error: `${id} failed.`,
    failure: { ...failure, model: identity(id) },
  });
  expect(draft.state).toBe(draft.lane.state);
});

test("a fallback's bad key is told once, also after another kind of failure", async () => {
  const draft = await draftAfter(READY, { fallback: "b" });
  const told = [OUTAGE, BAD_KEY, BAD_KEY].map((failure) => {
    pass(draft, "b", failure);
    return eventsOf(draft, "fallback_failed").length;
  });
  expect(told).toEqual([0, 1, 1]);
});

const BY_PATIENCE = [NO_CREDIT, UNREACHABLE, ALONE, BILLED, OUTAGE];
test.each(
  BY_PATIENCE.slice(1).flatMap((better, index) => [
    [BY_PATIENCE[index], better, "b"],
    [better, BY_PATIENCE[index], "m"],
    [better, better, "m"],
  ]),
)("a round of %o and %o fails as %s did, which is the more hopeful", async (first, second, id) => {
  const draft = await draftAfter(READY, { fallback: "b" });
  pass(draft, "m", first);
  expect(pass(draft, "b", second)).toEqual({
    error: "p/m: m failed. | p/b: b failed.",
    failure: { ...(id === "m" ? first : second), model: identity(id), retryAfter: { at: 1000 } },
  });
});

test.each([
  [BILLED, 2, 3000],
  [BILLED, 1, 9000],
  [NO_CREDIT, 2, 9000],
])(
  "the run comes back early only for a model that may yet answer: %o, with %i attempts",
  async (failure, maxAttempts, at) => {
    const draft = await draftAfter(READY, { fallback: "b", maxAttempts });
    pass(draft, "m", { ...OUTAGE, retryAfter: { at: 9000 } });
    expect(pass(draft, "b", { ...failure, retryAfter: { at: 3000 } }).failure.retryAfter).toEqual({ at });
  },
);

test("a model sits out the rounds of its Retry-After, and all rounds once it has been billed for each attempt", async () => {
  const draft = await draftAfter(READY, { fallback: "b", maxAttempts: 2 });
  pass(draft, "m", { ...OUTAGE, retryAfter: { at: 9000 } });
  pass(draft, "b", BILLED);
  core.nextRound(draft, 8999);
  expect(left(draft)).toEqual(["b"]);
  pass(draft, "b", BILLED);
  core.nextRound(draft, 9000);
  expect(left(draft)).toEqual(["m"]);
});

test("there is hope while some model that was passed may answer later", async () => {
  const draft = await draftAfter(READY, { fallback: "b,c" });
  expect(core.hasHope(draft)).toBe(false);
  pass(draft, "m", NO_CREDIT);
  expect(core.hasHope(draft)).toBe(false);
  pass(draft, "b", OUTAGE);
  expect(core.hasHope(draft)).toBe(true);
  core.nextRound(draft, 1000);
  expect(core.hasHope(draft)).toBe(false);
});

test("the error of a round says why a fallback was not asked", async () => {
  const draft = await draftAfter(READY, {
    fallback: "gone,unpriced",
    missing: "gone",
    limits: { maxCostUsd: 1 },
    models: { m: { cost: { input: 1, output: 1 } } },
  });
  expect(pass(draft, "m", BILLED).error).toBe(
    "p/m: m failed. | p/gone: The model port does not have it. | p/unpriced: It has no price, and the run has a cap on its cost.",
  );
});

test("a request to a fallback is announced with the last error, and with what it is not shown", async () => {
  const draft = await draftAfter(READY, { fallback: "b,c,d" });
  for (const id of ["m", "b", "c"]) pass(draft, id, OUTAGE);
  for (const omitted of [0, 2]) core.announceFallback(draft, identity("d"), omitted);
  const event = { from: identity("m"), to: identity("d"), error: "c failed." };
  expect(eventsOf(draft, "model_fallback")).toEqual([event, { ...event, omitted: 2 }]);
});

test("a fallback that cannot be told of the run's calls is passed for good", async () => {
  const draft = await draftAfter(READY, { fallback: "b" });
  pass(draft, "m", NO_CREDIT);
  core.passSmallFallback(draft, { ...MODEL, id: "b" });
  const error = "Its window cannot hold a list of the calls that this run has made. Use a larger fallback.";
  expect(eventsOf(draft, "fallback_failed")).toEqual([{ model: identity("b"), error }]);
  expect(draft.state.lastResult.error).toEqual({
    code: "provider_error",
    message: `p/m: m failed. | p/b: ${error}`,
  });
});

test("a search that an outage interrupts is kept with its model, and taken up in the next round", async () => {
  const draft = await draftAfter(READY, { fallback: "b" });
  const search = (model) => ({ model, cause: "refusal", error: "No.", taken: [true] });
  const searches = () =>
    [draft.operation.state.turn, tried(draft, "m"), tried(draft, "b")].map((each) => each?.recovery?.model);
  amendTurn(draft, { recovery: search("p/m") });
  pass(draft, "m", OUTAGE);
  amendTurn(draft, { recovery: search("p/b") });
  pass(draft, "b", OUTAGE);
  expect(searches()).toEqual([undefined, "p/m", "p/b"]);
  core.nextRound(draft, 1000);
  expect(searches()).toEqual(["p/m", undefined, "p/b"]);
  pass(draft, "m", OUTAGE);
  expect(searches()).toEqual(["p/b", "p/m", undefined]);
  pass(draft, "b", REFUSED);
  expect(searches()).toEqual([undefined, "p/m", undefined]);
});

test("a fallback is shown what fits beside the preamble, and half as much after each overflow", async () => {
  const draft = await draftAfter(READY, { fallback: "b" });
  const messages = Array.from({ length: 81 }, (_, index) => ({
    ...user([{ type: "text", text: `Message ${index} ${"word ".repeat(10)}` }]),
    role: index % 2 ? "assistant" : "user",
  }));
  const shownTokens = (preamble) => {
    const { size, messages: shown } = core.fitFallback(draft, { ...MODEL, id: "b" }, messages, preamble);
    expect(size).toEqual(core.estimatedSize(preamble + core.tokensOf(shown)));
    return core.tokensOf(shown);
  };
  const expectNearly = (tokens, room) =>
    expect(tokens / room).toSatisfy((share) => share > 0.6 && share <= 1);
  expectNearly(shownTokens(0), 750);
  expectNearly(shownTokens(350), 400);
  pass(draft, "b", OVERFLOW);
  expectNearly(shownTokens(0), 375);
});

describe("a summary", () => {
  const SMALL = { fallback: "b", models: { b: { contextWindow: 999 } } };
  const MANUAL = `${ANSWERED}; ${ANSWERED}; compact; decide-summary`;
  const THRESHOLD = `${READY}; request; respond Done tokens=900; finish; ${READY}; decide-summary`;

  test.each([
    [1000, 999, ["m"]],
    [1000, 1000, ["m", "b"]],
    [200_000, 63_999, ["m"]],
    [200_000, 64_000, ["m", "b"]],
  ])("for a window of %i, with a fallback's of %i, may be written by %o", async (own, other, ids) => {
    const models = { m: { contextWindow: own }, b: { contextWindow: other } };
    expect(left(await draftAfter(MANUAL, { fallback: "b", models }))).toEqual(ids);
  });

  test("says that its fallback was too small", async () => {
    const { error } = pass(await draftAfter(MANUAL, SMALL), "m", BILLED);
    expect(error).toBe("p/m: m failed. | p/b: Its window is too small to write this summary.");
  });

  test.each([
    ["at the threshold", THRESHOLD, SMALL, true],
    [
      "with one small fallback among others",
      THRESHOLD,
      { ...SMALL, fallback: "gone,b", missing: "gone" },
      true,
    ],
    ["with a fallback that can write it", THRESHOLD, { fallback: "b" }, false],
    ["that was asked for", MANUAL, SMALL, false],
    ["of a branch", `${ANSWERED}; navigate Go summarize=true`, SMALL, false],
    ["that has not begun", READY, SMALL, false],
  ])(
    "is put off only at the threshold, for a fallback too small to write it: %s",
    async (_, script, settings, can) => {
      expect(core.canPutOffSummary(await draftAfter(script, settings))).toBe(can);
    },
  );

  test.each([
    [50_000, "transient", "checkpoint"],
    [50_001, "transient", "summary.retry_wait"],
    [50_000, "overflow", "summary.retry_wait"],
  ])(
    "is put off only while its model is down and half of memory holds the lane: %i bytes, %s",
    async (bytes, fails, then) => {
      const draft = await draftAfter(THRESHOLD, { ...SMALL, limits: { maxHistoryBytes: 100_000 } });
      draft.weight = { ...draft.weight, bytes };
      play(draft, `request-summary; summary fails=${fails}`);
      expect(standing(draft)).toBe(then);
    },
  );
});

test.each([
  [OUTAGE, 1001, 1001],
  [OUTAGE, 1000, undefined],
  [NO_CREDIT, 1001, undefined],
])("a model that failed with %o and a Retry-After of %i is left out until %s", async (failure, at, until) => {
  const draft = await draftAfter(READY, { fallback: "b" });
  expect(core.leftOutUntil(draft, MODEL)).toBeUndefined();
  pass(draft, "m", { ...failure, retryAfter: { at } });
  expect(core.leftOutUntil(draft, MODEL)).toBe(until);
});
