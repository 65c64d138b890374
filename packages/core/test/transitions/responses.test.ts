// The outcomes of requests and polls, where a story does not show enough of them.
import * as core from "@keelson/core/internal";
import { completeUsage } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ANSWERED,
  ASKED,
  charges,
  draftAfter,
  eventsOf,
  eventTypes,
  identity,
  play,
  READY,
  respond,
  standing,
  writesOf,
} from "../stories/drafts.ts";

const RETRYING = `${ASKED}; respond fails=transient; retry; request`;
const PROBING = `${ASKED}; respond fails=refused; search`;
const POLLING = `${ASKED}; respond stop=deferred; poll`;

test.each([
  [ASKED, "respond Done", true],
  [ASKED, "respond fails=refused", false],
  [ASKED, "withhold", false],
  [POLLING, "respond stop=deferred", false],
])(
  "a request is charged under the id of its intent, and names its entry if it has one: %s; %s",
  async (script, input, hasEntry) => {
    const draft = await draftAfter(script);
    const { usageId, responseId } = draft.operation.state.request;
    play(draft, input);
    expect(charges(draft)).toEqual([
      { id: usageId, source: "assistant", model: identity("m"), entryId: hasEntry ? responseId : undefined },
    ]);
  },
);

test.each([
  ["respond Done", true],
  ["respond stop=deferred", true],
  ["respond fails=key", false],
  ["respond fails=refused", false],
  ["withhold", false],
])("a retry ends with %s, in success: %s", async (input, success) => {
  const draft = await draftAfter(RETRYING);
  play(draft, input);
  expect(eventsOf(draft, "retry_end")).toEqual([{ attempt: 2, success }]);
});

test.each([
  [`${ASKED}\nstream Hal`, "respond fails=refused", ["message_end", "usage", "turn_end"]],
  [`${POLLING}\nstream Hal`, "respond stop=deferred tokens=0", ["message_end", "turn_end"]],
  [PROBING, "withhold", ["usage", "run_end"]],
])("what has streamed is ended, and a probe is no turn: %j, %s", async (script, input, types) => {
  const draft = await draftAfter(script);
  play(draft, input);
  expect(eventTypes(draft)).toEqual(types);
});

test("a response that is withheld shows nothing of itself, and leaves an aborted run aborted", async () => {
  const draft = await draftAfter(`${ASKED}; abort\nstream Secret\nclock 2000`);
  play(draft, "withhold");
  expect(eventsOf(draft, "message_end")).toMatchObject([{ message: { content: [], stopReason: "error" } }]);
  const error = "A hook failed, so its response was not kept.";
  expect(writesOf(draft, "mark")).toEqual([
    { kind: "request", provider: "p", model: "m", startedAt: 1000, at: 2000, tokens: 10, costUsd: 0, error },
  ]);
  expect(standing(draft)).toBe("aborted");
});

test.each([
  ["a refusal", ASKED, "respond fails=refused"],
  ["a fallback's turn", `set fallback=b\n${ASKED}`, "respond fails=quota"],
  ["the summary for an overflow", `${ANSWERED}; ${ASKED}`, "respond fails=overflow"],
  ["the request that replaces a deferred one", `${ASKED}; respond stop=deferred`, "abandon-deferred"],
])("a cap on spend comes before %s is followed up", async (_, script, input) => {
  expect(standing(await draftAfter(`${script}; ${input}`, { maxTokens: 10 }))).toBe("limit_reached");
});

test.each([
  [`${ASKED}; respond fails=key`, {}, "provider_error"],
  [`${ASKED}; respond fails=overflow`, { compaction: false }, "context_overflow"],
])("but it hides no failure that would have ended the run: %s", async (script, settings, code) => {
  expect(standing(await draftAfter(script, { maxTokens: 10, ...settings }))).toBe(code);
});

describe("a poll", () => {
  test.each([
    ["job", 5000],
    ["other", undefined],
  ])("takes a new handle only if that is for the same job: %s", async (id, pollAfterMs) => {
    const draft = await draftAfter(POLLING);
    const { handle } = draft.operation.state;
    respond(draft, { stop: "deferred", message: { deferred: { ...handle, id, pollAfterMs: 5000 } } });
    expect(draft.operation.state.handle).toEqual({ ...handle, pollAfterMs });
  });

  test("is charged if it has a cost and no tokens", async () => {
    const draft = await draftAfter(POLLING);
    const free = completeUsage({});
    respond(draft, { stop: "deferred", message: { usage: { ...free, cost: { ...free.cost, total: 1 } } } });
    expect(charges(draft)).toHaveLength(1);
  });

  test.each([
    ["respond", "retries_exhausted"],
    ["respond stop=length", "retries_exhausted"],
    ["respond stop=pending", "deferred.suspended"],
    ["abort; respond Done", "aborted"],
    ["abort; respond calls=pay", "aborted"],
    ["abort; respond fails=transient", "deferred.suspended"],
  ])("is made again only while the provider may still have the job: %s", async (inputs, then) => {
    const draft = await draftAfter(`${POLLING}; ${inputs}`);
    expect([standing(draft), draft.state.operation?.state.poll]).toEqual([
      then,
      then === "deferred.suspended" ? 1 : undefined,
    ]);
  });
});

describe("an answer that an overestimate cut short", () => {
  const cut = (draft, cutTo = 100) =>
    respond(draft, {
      text: "Hal",
      stop: "length",
      asked: { cutTo },
      message: { usage: completeUsage({ input: 200, output: 100, totalTokens: 300 }) },
    });

  test("is asked for again at once, of the same model, once in a turn", async () => {
    const draft = await draftAfter(ASKED, { fallback: "b", maxAttempts: 1 });
    cut(draft);
    const error = "The answer reached an output limit of 100 tokens, and the window has room for 790.";
    expect(eventsOf(draft, "retry_scheduled")).toEqual([
      { attempt: 2, maxAttempts: 1, nextAttemptAt: 1000, error },
    ]);
    expect(draft.operation.state.turn).toEqual({
      room: { model: "p/m", tokens: 790 },
      setbacks: { excused: 1 },
    });
    play(draft, "retry; request");
    cut(draft);
    expect(draft.placed.map(({ message }) => message.stopReason)).toEqual(["error", "length"]);
  });

  test.each([
    ["had all its room", ASKED, 790, "checkpoint"],
    ["is a probe's", PROBING, 100, "assistant.ready"],
  ])("is not one that %s", async (_, script, cutTo, then) => {
    const draft = await draftAfter(script);
    cut(draft, cutTo);
    expect([standing(draft), draft.operation.state.turn.room]).toEqual([then, undefined]);
  });
});

test.each([
  [READY, "op1"],
  ["", undefined],
])("a delta's event is frozen and names its lane and run, as any other: %j", async (script, runId) => {
  const frame = { type: "text_delta", contentIndex: 0, delta: "Hi" };
  const event = core.laneEvent((await draftAfter(script)).state, { type: "message_update", frame });
  expect(event).toStrictEqual({ type: "message_update", frame, lane: "main", ...(runId && { runId }) });
  expect([event, event.frame].map(Object.isFrozen)).toEqual([true, true]);
});
