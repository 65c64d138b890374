import * as core from "@keelson/core/internal";
import { completeUsage, messageText } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ANSWERED,
  ASKED,
  amendTurn,
  charges,
  draftAfter,
  eventsOf,
  eventTypes,
  identity,
  play,
  READY,
  standing,
  writesOf,
} from "../stories/drafts.ts";
import { MODEL } from "../stories/inputs.ts";

describe("a summary", () => {
  const DECIDING = `${ANSWERED}; ${ANSWERED}; compact`;
  const SUMMARISING = `${DECIDING}; decide-summary; request-summary`;
  const SEARCH = { model: "p/m", cause: "refusal", error: "No.", taken: [] };

  test("is stored trimmed, and is charged as one", async () => {
    const draft = await draftAfter(SUMMARISING);
    const message = {
      provider: "p",
      model: "m",
      content: [{ type: "text", text: " Notes\n" }],
      usage: completeUsage({}),
      stopReason: "stop",
    };
    core.settleSummary(draft, { message }, undefined, { source: { retainedTail: [] } });
    expect(draft.placed).toMatchObject([
      { type: "compaction", summary: "Notes", retainedTail: [], tokensBefore: 0 },
    ]);
    expect(charges(draft)).toEqual([{ id: expect.any(String), source: "summary", model: identity("m") }]);
  });

  test.each([
    [[], "completed"],
    [[{}], "summary.ready"],
  ])("stands as it was only if it has no messages to cover: %j", async (messages, then) => {
    const draft = await draftAfter(DECIDING);
    core.decideSummary(draft, {}, { source: { messages, previousSummary: "Old", retainedTail: [] } });
    expect(standing(draft)).toBe(then);
  });

  test.each(["refused", "filtered"])(
    "that is %s begins a search, whose probes are not stored",
    async (fails) => {
      const draft = await draftAfter(`${SUMMARISING}; summary fails=${fails}`);
      core.intendSummary(draft, MODEL, { kind: "tiny" });
      play(draft, "summary OK");
      expect(draft.operation.state).toMatchObject({
        at: "summary.ready",
        attempt: 1,
        turn: { recovery: { cause: "refusal", taken: [true] } },
      });
      expect(writesOf(draft, "mark")).toMatchObject([{ kind: "probe" }]);
    },
  );

  test("that overflows is halved four times, and then searched", async () => {
    const draft = await draftAfter(`${DECIDING}; decide-summary`, { maxAttempts: 9 });
    const steps = [
      "fails=overflow",
      "fails=transient",
      "Hal stop=length",
      "fails=overflow",
      "fails=overflow",
      "Hal stop=length",
      "fails=overflow",
    ].map((outcome) => {
      play(draft, `request-summary; summary ${outcome}`);
      const { at, task } = draft.operation.state;
      if (at === "summary.retry_wait") play(draft, "retry");
      return draft.operation.state.turn.recovery ? "search" : task.halvings;
    });
    expect(steps).toEqual([1, 1, 2, 3, 4, 4, "search"]);
  });

  test.each([
    [true, undefined],
    [false, SEARCH],
  ])("forgets its search if it is halved, which makes it another text: %s", async (overflow, recovery) => {
    const draft = await draftAfter(SUMMARISING);
    amendTurn(draft, { recovery: SEARCH });
    core.failSummary(draft, "No.", { retryable: true, overflow });
    expect(draft.operation.state.turn.recovery).toEqual(recovery);
  });

  test.each([
    ["summary Whole", "completed"],
    ["summary fails=transient", "limit_reached"],
  ])("at a cap is kept if it needs no further request: %s", async (input, then) => {
    expect(standing(await draftAfter(`${SUMMARISING}; ${input}`, { maxTokens: 10 }))).toBe(then);
  });

  test("that comes after an abort is no success of its retry", async () => {
    const draft = await draftAfter(`${SUMMARISING}; summary fails=transient; retry; request-summary; abort`);
    play(draft, "summary Whole");
    expect(eventsOf(draft, "retry_end")).toEqual([{ attempt: 2, success: false }]);
  });

  test("that is declined after an overflow fails the run", async () => {
    const draft = await draftAfter(
      `${ANSWERED}; ${ASKED}; respond fails=overflow; decide-summary decline=true`,
    );
    expect(draft.state.lastResult.error.message).toBe(
      "The request does not fit the model, and compaction was declined. Compact, or use a model with a larger window.",
    );
  });

  test("that is only blanks is asked for again", async () => {
    const draft = await draftAfter(SUMMARISING);
    const message = {
      provider: "p",
      model: "m",
      content: [{ type: "text", text: " " }],
      usage: completeUsage({}),
      stopReason: "stop",
    };
    core.settleSummary(draft, { message }, undefined, {});
    expect(eventsOf(draft, "retry_scheduled")).toEqual([
      { attempt: 2, maxAttempts: 3, nextAttemptAt: 1100, error: "The summary was blank." },
    ]);
  });

  test("within a run is ended before that run is", async () => {
    const draft = await draftAfter(`${ANSWERED}; ${ASKED}; respond fails=overflow; abort`);
    play(draft, "wind-down");
    expect(eventTypes(draft)).toEqual(["compaction_end", "run_end"]);
    expect(eventsOf(draft, "compaction_end")).toEqual([{ reason: "overflow", outcome: "aborted" }]);
  });

  test.each([
    [2, undefined],
    [4, [{ kind: "message", model: "p/m", at: 1 }]],
  ])("carries what was left out at %i only if it retains that", async (at, carried) => {
    const draft = await draftAfter(`${ANSWERED}; ${ANSWERED}; ${READY}`);
    const [, answer, , , prompt] = draft.transcript().map(({ message }) => message);
    draft.place({ type: "message", message: answer, adapted: [{ kind: "message", model: "p/m", at }] });
    const compaction = {
      type: "compaction",
      summary: "Notes",
      retainedTail: [prompt, answer],
      tokensBefore: 0,
    };
    expect(core.carriedChanges(draft, compaction)).toEqual(carried);
  });

  test("waits for its quota as a turn does", async () => {
    const draft = await draftAfter(`${DECIDING}; decide-summary; quota-holds until=5000`);
    expect(standing(draft)).toBe("summary.retry_wait");
    play(draft, "retry; request-summary");
    expect([standing(draft), draft.operation.state.turn]).toEqual(["summary.effect_pending", {}]);
  });

  test("at the threshold leaves the turn its one compaction for an overflow", async () => {
    const draft = await draftAfter(
      `${ASKED}; respond Done tokens=900; finish; ${READY}; decide-summary decline=true; checkpoint; request; respond fails=overflow`,
    );
    expect(draft.operation.state.task.goal.reason).toBe("overflow");
  });
});

test("a navigation to the root has no entry to label", async () => {
  const draft = await draftAfter(`${ANSWERED}; navigate Nowhere label=Here`);
  play(draft, "commit-navigation");
  expect([draft.state.tipId, writesOf(draft, "label")]).toEqual([null, []]);
});

test("within the commit of a compaction, the transcript and the context already start from it", async () => {
  const draft = await draftAfter(`${ANSWERED}; ${ANSWERED}; compact`);
  play(draft, "decide-summary Notes; append Next");
  expect(draft.transcript().map(({ type }) => type)).toEqual(["compaction", "message"]);
  const texts = draft.contextFor(MODEL).capture()().map(messageText);
  expect([texts[0], texts.at(-1)]).toEqual([expect.stringContaining("Notes"), "Next"]);
});
