import * as core from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  ANSWERED,
  amendTurn,
  draftAfter,
  eventsOf,
  identity,
  promptOf,
  READY,
  standing,
} from "../stories/drafts.ts";
import { MODEL } from "../stories/inputs.ts";

const SEARCH = { model: "p/m", cause: "refusal", error: "No.", taken: [], asked: "probe" };
const OTHER = { ...MODEL, id: "b" };
const LONG = "word ".repeat(300).trim();

describe("a turn whose search has ended", () => {
  const HISTORY = `prompt ${LONG}; start; checkpoint; request; respond Done; finish; ${READY}`;
  const omission = (kind) => ({ kind, model: "p/m", at: 0 });

  async function concluded(conclusion, { script = READY, settings, model = MODEL, search, shrinks } = {}) {
    const draft = await draftAfter(script, settings);
    amendTurn(draft, { recovery: { ...SEARCH, ...search }, shrinks });
    core.concludeTurn(draft, model, promptOf(draft), conclusion);
    return draft;
  }

  test.each([
    [["prompt"], "the text of the prompt"],
    [["image"], "an image of the prompt"],
    [["file"], "a file of the prompt"],
    [["image", "file"], "2 attachments of the prompt"],
  ])("names the parts %j of its prompt, which later requests leave out", async (kinds, what) => {
    const changes = kinds.map(omission);
    const draft = await concluded({ kind: "prompt", changes });
    const message = `p/m refuses ${what} (No.). That is left out of later requests. Prompt again, with it in another form or without it.`;
    expect(draft.state.lastResult).toMatchObject({
      error: { code: "provider_error", message },
      finalMessage: { stopReason: "error", errorMessage: message },
    });
    expect(draft.placed[0].adapted).toEqual(changes);
    expect(eventsOf(draft, "history_adapted")).toEqual([
      { model: identity("m"), changes, description: core.describeChanges(changes) },
    ]);
  });

  test.each([
    ["refusal", false],
    ["filter", true],
  ])("keeps what a fallback's %s left out: %s", async (cause, keeps) => {
    const changes = [omission("prompt")];
    const draft = await concluded(
      { kind: "refused", changes },
      { model: OTHER, settings: { fallback: "b" }, search: { cause } },
    );
    expect([draft.placed[0].adapted, standing(draft)]).toEqual(
      keeps ? [changes, "provider_error"] : [undefined, "assistant.ready"],
    );
  });

  test.each([
    ["refused", 400, 3],
    ["refused", 403, 0],
    ["refused", 404, 0],
    ["size", 404, 3],
  ])(
    "strikes out a fallback that is %s with %i, unless that shows a bad key or name",
    async (kind, status, strikes) => {
      const draft = await concluded(
        { kind, window: 100 },
        { model: OTHER, settings: { fallback: "b" }, search: { status } },
      );
      expect(draft.operation.state.turn.tried).toMatchObject([{ name: "p/b", strikes }]);
    },
  );

  test.each([
    [300, undefined, 4096],
    [5000, 1, 5000],
    [9000, 2, 8000],
  ])(
    "compacts if the provider takes only %i tokens, and counts that: %s before",
    async (window, shrinks, summaryWindow) => {
      const draft = await concluded(
        { kind: "size", window },
        { script: HISTORY, shrinks, model: { ...MODEL, contextWindow: 8000 } },
      );
      const { task, turn } = draft.operation.state;
      expect(turn).toEqual({ compacted: true, overflowed: true, shrinks: (shrinks ?? 0) + 1 });
      expect(task).toMatchObject({ goal: { kind: "compaction", reason: "overflow" }, window: summaryWindow });
    },
  );

  test.each([
    ["has compacted three times", { shrinks: 3 }],
    ["may not compact", { settings: { compaction: false } }],
  ])("overflows if it %s", async (_, options) => {
    const draft = await concluded({ kind: "size", window: 300 }, { script: HISTORY, ...options });
    expect(draft.state.lastResult.error).toEqual({
      code: "context_overflow",
      message:
        "The request does not fit the model (No.). Shorten the system prompt, offer fewer tools, compact, or use a model with a larger window.",
    });
  });

  test("does not take a tiny history for too large, nor compact for another cause than size", async () => {
    expect(standing(await concluded({ kind: "size", window: 1 }))).toBe("provider_error");
    expect(standing(await concluded({ kind: "refused" }, { script: HISTORY }))).toBe("provider_error");
  });

  test("shows a fallback less, and never compacts for it", async () => {
    const draft = await concluded(
      { kind: "size", window: 300 },
      { script: HISTORY, model: OTHER, settings: { fallback: "b" } },
    );
    expect(draft.operation.state).toMatchObject({
      at: "assistant.ready",
      turn: { tried: [{ name: "p/b", halvings: 1 }] },
    });
  });
});

test.each([
  [{ kind: "size", window: 100 }, 100_000, 4096],
  [{ kind: "size", window: 5000.5 }, 100_000, 5000],
  [{ kind: "size", window: 90_000 }, 100_000, 50_000],
  [{ kind: "size", window: 100 }, 512, 256],
  [{ kind: "size", window: 100 }, 511, undefined],
  [{ kind: "refused" }, 100_000, undefined],
])(
  "a summary whose search ends as %o in a window of %i is asked for in one of %s",
  async (conclusion, before, window) => {
    const draft = await draftAfter(`${ANSWERED}; navigate Go summarize=true; decide-summary`);
    const { task } = draft.operation.state;
    draft.enter(
      { at: "summary.ready", task: { ...task, window: before, halvings: 2 }, attempt: 2 },
      { turn: { recovery: SEARCH } },
    );
    core.concludeSummary(draft, MODEL, conclusion);
    const { at, task: next, attempt, turn } = draft.state.operation?.state ?? {};
    if (window) expect([at, next, attempt, turn]).toEqual(["summary.ready", { ...task, window }, 1, {}]);
    else expect(draft.state.lastResult.error).toEqual({ code: "summary_failed", message: "No." });
  },
);
