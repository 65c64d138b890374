// What a refused request begins, and what each answer of the search shows.
import * as core from "@keelson/core/internal";
import { completeUsage } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ANSWERED,
  ASKED,
  amendTurn,
  draftAfter,
  IMAGE,
  identity,
  promptOf,
  READY,
  user,
} from "../stories/drafts.ts";
import { MODEL, response } from "../stories/inputs.ts";

const SEARCH = { model: "p/m", cause: "refusal", error: "No.", taken: [], asked: "probe" };
const REFUSED = { retryable: false, refused: true, status: 400 };
const FILTERED = { retryable: false, filtered: true };
const OVERFLOW = { retryable: false, overflow: true };
const OTHER = { ...MODEL, id: "b" };
const LONG = "word ".repeat(300).trim();

const serverError = (status, more) => ({ retryable: true, status, ...more });

/** What is recorded after a request has this failure, or else an answer. Undefined if it is dealt with as any other. */
function recorded(draft, failure, { cause, message } = {}) {
  const usual = response(draft, failure ? { fails: "somehow" } : { text: "OK" }).message;
  const asksAgain = core.advanceRecovery(
    draft,
    identity("m"),
    { message: { ...usual, ...message }, failure },
    cause,
  );
  return asksAgain ? draft.operation.state.turn.recovery : undefined;
}

describe("a search begins", () => {
  const BEGUN = { model: "p/m", error: "The request failed.", taken: [] };

  test.each([
    [REFUSED, "refusal", {}, { ...BEGUN, cause: "refusal", status: 400 }],
    [OVERFLOW, "refusal", { errorMessage: "Large." }, { ...BEGUN, cause: "refusal", error: "Large." }],
    [FILTERED, "filter", {}, { ...BEGUN, cause: "filter" }],
    [REFUSED, undefined, {}, undefined],
    [REFUSED, "refusal", { content: [{ type: "text", text: "Half" }] }, undefined],
    [REFUSED, "refusal", { usage: completeUsage({ output: 1 }) }, undefined],
  ])(
    "with %o for the cause %s, unless the model began to answer: %j",
    async (failure, cause, message, recovery) => {
      expect(recorded(await draftAfter(ASKED), failure, { cause, message })).toEqual(recovery);
    },
  );

  const EXHAUSTED = `${ASKED}; respond fails=transient; ${ASKED}`;
  test.each([
    ["an outage's 500 at the last attempt", ASKED, 1, serverError(500, { outage: true }), true],
    ["the same before the last", ASKED, 2, serverError(500, { outage: true }), false],
    ["a 503", ASKED, 1, serverError(503, { outage: true }), false],
    ["a 500 that only one run has had", `${ASKED}; respond fails=key; ${ASKED}`, 1, serverError(500), false],
    ["a 500 that follows a run which gave up", EXHAUSTED, 1, serverError(500), true],
  ])("with a 500 only once patience has run out: %s", async (_, script, maxAttempts, failure, begins) => {
    const recovery = recorded(await draftAfter(script, { maxAttempts }), failure);
    expect(recovery).toEqual(
      begins ? { ...BEGUN, cause: "errors", status: 500, doubt: "control" } : undefined,
    );
  });

  test.each([
    [4, serverError(503, { alone: true }), "errors"],
    [3, serverError(503, { alone: true }), undefined],
    [4, serverError(503), undefined],
    [4, serverError(499, { alone: true }), undefined],
  ])("with the fifth server error beside answered requests: %i before %o", async (alone, failure, cause) => {
    const draft = await draftAfter(`${ASKED}; respond fails=transient; retry; request`);
    amendTurn(draft, { setbacks: { excused: alone, alone } });
    expect(recorded(draft, failure)?.cause).toBe(cause);
  });

  const BLOCKED = `${ASKED}; respond fails=filtered`;
  test.each([
    ["is the first", ASKED, undefined],
    ["follows an answer", `${ANSWERED}; ${ASKED}`, undefined],
    ["follows a failure that blamed nothing", `${ASKED}; respond fails=key; ${ASKED}`, undefined],
    ["follows a blocked prompt", `${BLOCKED}; append; ${ASKED}`, "filter"],
    ["follows an answer that was stopped", `${ASKED}; respond Half fails=filtered; ${ASKED}`, "filter"],
    [
      "follows its own first attempt",
      `${ASKED}; respond Half fails=transient; retry; append; request`,
      undefined,
    ],
  ])(
    "with a blocked request only if the last may have been blocked too: one that %s",
    async (_, script, cause) => {
      expect(core.recoveryCause(await draftAfter(script), { failure: FILTERED }, { model: MODEL })).toBe(
        cause,
      );
    },
  );

  test.each([
    ["message", "filter"],
    ["image", undefined],
  ])("with a blocked request only if the last one lost a whole message: %s", async (kind, cause) => {
    const draft = await draftAfter("append Hi");
    draft.place({
      type: "message",
      message: response(await draftAfter(ASKED), { fails: "filtered" }).message,
      adapted: [
        { kind: "file", at: 0 },
        { kind, at: 0 },
      ],
    });
    draft.place({ type: "message", message: user("More") });
    expect(core.recoveryCause(draft, { failure: FILTERED }, { model: MODEL })).toBe(cause);
  });

  const ANSWER = { role: "assistant", content: [{ type: "text", text: "Seen" }], stopReason: "stop" };
  test.each([
    ["text", [user(LONG.repeat(4))], false, true, undefined],
    ["a new attachment", [user([IMAGE]), ANSWER, user([IMAGE])], false, true, "refusal"],
    ["an old attachment", [user([IMAGE]), ANSWER, user("More")], false, true, undefined],
    ["an old attachment and no compaction", [user([IMAGE]), ANSWER, user("More")], false, false, "refusal"],
    ["little text, after its compaction", [user("More")], true, true, undefined],
    ["much text, after its compaction", [user(LONG.repeat(4))], true, true, "refusal"],
  ])(
    "with an overflow only if compaction cannot help: %s",
    async (_, messages, overflowed, compaction, cause) => {
      const draft = await draftAfter(ASKED, { compaction });
      amendTurn(draft, { overflowed });
      const asked = { model: MODEL, prompt: () => ({ systemPrompt: "", messages }) };
      expect(core.recoveryCause(draft, { failure: OVERFLOW }, asked)).toBe(cause);
    },
  );
});

test.each([
  ["an answered probe is a yes", {}, undefined, { taken: [true] }],
  ["a refusal is a no", { taken: [true] }, REFUSED, { taken: [true, false] }],
  ["an overflow is a no", {}, OVERFLOW, { taken: [false] }],
  ["a filter's verdict shows that the form has passed", {}, FILTERED, { taken: [true] }],
  ["that verdict is a no in a search for what is blocked", { cause: "filter" }, FILTERED, { taken: [false] }],
  ["a whole request that is answered ends the search", { asked: [] }, undefined, undefined],
  ["a whole request that is refused is a no", { asked: [] }, REFUSED, { taken: [false] }],
  ["another failure shows nothing", { status: 500 }, serverError(503), undefined],
  ["the same server error calls for a tiny request", { status: 500 }, serverError(500), { doubt: "control" }],
  ["once that is answered, the question is put again", { doubt: "control" }, undefined, { doubt: "again" }],
  ["if that fails, the provider is down", { doubt: "control", status: 500 }, serverError(500), undefined],
  [
    "the error's return is a no",
    { doubt: "again", status: 500 },
    serverError(500),
    { taken: [false], doubt: undefined },
  ],
])("in a search, %s", async (_, before, failure, changes) => {
  const draft = await draftAfter(ASKED);
  amendTurn(draft, { recovery: { ...SEARCH, ...before } });
  expect(recorded(draft, failure)).toEqual(changes && { ...SEARCH, ...before, ...changes });
});

test.each([
  ["stop", [true]],
  ["error", undefined],
])("an empty response that ends with %s gives the answers %j", async (stopReason, taken) => {
  const draft = await draftAfter(ASKED);
  amendTurn(draft, { recovery: SEARCH });
  expect(recorded(draft, undefined, { message: { content: [], stopReason } })?.taken).toEqual(taken);
});

test("only the tiny request after a server error goes on with that request's attempt", async () => {
  const draft = await draftAfter(ASKED);
  const attempts = [undefined, SEARCH, { ...SEARCH, doubt: "again" }, { ...SEARCH, doubt: "control" }].map(
    (recovery) => {
      amendTurn(draft, { recovery });
      return core.attemptAfter(draft, 3);
    },
  );
  expect(attempts).toEqual([1, 1, 1, 3]);
});

test("a search is for one model, and a request to another ends it", async () => {
  const draft = await draftAfter(READY);
  amendTurn(draft, { recovery: SEARCH });
  expect(core.nextTrial(draft, OTHER, [], () => expect.unreachable())).toBeUndefined();
  core.intendRequest(draft, OTHER, { kind: "whole", changes: [] });
  expect(draft.operation.state.turn).toEqual({});
});

describe("the run's own messages", () => {
  const ownIn = (draft, messages = promptOf(draft).messages) =>
    core.refusedTurn(draft, MODEL, { systemPrompt: "", messages }).own;

  test.each([
    [READY, [0]],
    ["append Earlier; prompt Go; start Hook; append; checkpoint; checkpoint", [1, 2]],
    [`${ASKED}; respond fails=transient; retry; start More`, [0, 1]],
    [`${ASKED}; respond Done; start More; start Again`, [2, 3]],
    [`${ASKED}; respond calls=pay; block pay`, []],
    [`${ASKED}; respond Done tokens=900; finish; ${READY}; decide-summary Notes; start More`, [1, 2]],
  ])("after %s are at %j", async (script, own) => {
    expect(ownIn(await draftAfter(script))).toEqual(own);
  });

  test.each([
    ["adds a message after", ([earlier, own]) => [earlier, own, user("Added")], [1]],
    ["adds one before", ([earlier, own]) => [user("Added"), earlier, own], [2]],
    ["rewrites the prompt as two", ([earlier]) => [earlier, user("G"), user("o")], [1, 2]],
    ["merges all", () => [user("Earlier Go")], [0]],
  ])("are found when a hook %s", async (_, hook, own) => {
    const draft = await draftAfter(`append Earlier; ${READY}`);
    expect(ownIn(draft, hook(promptOf(draft).messages))).toEqual(own);
  });
});
