import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { inFormat1 } from "../format-1.ts";
import {
  BACKENDS,
  BUSY,
  calls,
  expectUsable,
  history,
  NO_BACKOFF,
  snapshotOf,
  stepUntil,
  storedAt,
  texts,
  tool,
  world,
} from "./support.ts";

const OPTIONS = { tools: [tool("look", () => "Seen")], retry: NO_BACKOFF };
const EARLIER = ["user: One", "user: Two"];

const run = { operation: "run", start: (harness) => harness.accept({ kind: "prompt", prompt: "Go" }) };
const compaction = { operation: "compaction", start: (harness) => harness.accept({ kind: "compaction" }) };
const navigation = (summarize) => ({
  operation: "navigation",
  start: (harness) => harness.accept({ kind: "navigation", targetId: null, summarize }),
});

const ANSWERED = [...EARLIER, "user: Go", "assistant: Done"];
const ANSWERED_LATE = [...EARLIER, "user: Go", "assistant: ", "assistant: Done"];
const UNANSWERED = [...EARLIER, "user: Go"];
const LEFT_BLANK = [...UNANSWERED, "assistant: "];
const SUMMARY_STATES = ["deciding", "ready", "effect_pending", "retry_wait"].map((at) => `summary.${at}`);

/** `first` is the first process's only reply. `resumed` and `aborted` are the history at the end. */
const CASES = [
  { at: "starting", ...run, resumed: ANSWERED, aborted: UNANSWERED },
  {
    at: "checkpoint",
    ...run,
    first: calls("look"),
    resumed: [...LEFT_BLANK, "toolResult: Seen", "assistant: Done"],
    aborted: [...LEFT_BLANK, "toolResult: Seen"],
  },
  { at: "assistant.ready", ...run, resumed: ANSWERED, aborted: UNANSWERED },
  { at: "assistant.effect_pending", ...run, resumed: ANSWERED_LATE, aborted: LEFT_BLANK },
  { at: "assistant.retry_wait", ...run, resumed: ANSWERED_LATE, aborted: LEFT_BLANK },
  {
    at: "tools",
    ...run,
    first: calls("look"),
    resumed: [...LEFT_BLANK, "toolResult: Seen", "assistant: Done"],
    aborted: [...LEFT_BLANK, expect.stringMatching(/^toolResult: The tool did not run/)],
  },
  ...["deferred.suspended", "deferred.effect_pending"].map((at) => ({
    at,
    ...run,
    first: { deferred: "job" },
    resumed: ANSWERED_LATE,
    aborted: LEFT_BLANK,
  })),
  ...SUMMARY_STATES.flatMap((at) => [
    { at, ...compaction, resumed: [...EARLIER, "compaction"], aborted: EARLIER },
    { at, ...navigation(true), resumed: ["branch_summary"], aborted: EARLIER },
    {
      at,
      ...run,
      first: (request) =>
        request.purpose === "turn" ? { error: { message: "Long", overflow: true } } : BUSY,
      resumed: [...LEFT_BLANK, "compaction", "assistant: Done"],
      aborted: LEFT_BLANK,
    },
  ]),
  { at: "navigation.ready_to_commit", ...navigation(false), resumed: [], aborted: EARLIER },
];

/** Takes a manual drive to the state, leaves it there, and opens the session in a new harness. */
async function reopenAt(w, { at, start, first = BUSY, operation }, beforeCrash = () => {}) {
  const script = typeof first === "function" ? first : () => first;
  const { harness } = await w.open(script, { ...OPTIONS, drive: "manual" });
  // With these, a commit ends at each state, and calls are stored as planned before they start.
  harness.events.on("turn_end", () => {});
  harness.hooks.on("before_request", () => {});
  harness.hooks.on("before_tool", () => {});
  await harness.appendMessage("One");
  await harness.appendMessage("Two");
  const { operationId } = unwrap(await start(harness));
  await stepUntil(harness, async () => (await storedAt(harness)) === at);
  await beforeCrash(harness, operationId);

  const reopened = await w.open(
    scriptedModels(() => "Done", { polls: ["Done"] }),
    OPTIONS,
  );
  expect(await storedAt(reopened.harness)).toBe(at);
  expect(reopened.open).toMatchObject([{ operationId, kind: operation }]);
  expect(w.commits).toEqual([]);
  return { ...reopened, operationId };
}

function crashWhileAborting(w, harness, operationId) {
  w.after.commit = () => {
    w.after.commit = undefined;
    void harness.close();
  };
  return harness.requestAbort(operationId);
}

test("the cases cover all 13 states", () => {
  expect(new Set(CASES.map(({ at }) => at)).size).toBe(13);
});

describe.each(BACKENDS)("on %s", (backend) => {
  describe.each(CASES)("a $operation reopened at $at", (state) => {
    test("resumes", async () => {
      const w = world(backend);
      const { harness, open, operationId } = await reopenAt(w, state);
      expect(open[0].status).toBe("resumable");
      const outcome = unwrap(await harness.resume());

      expect(outcome).toMatchObject({ kind: "completed", runId: operationId, operation: state.operation });
      expect(await history(harness)).toEqual(state.resumed);
      expect(await harness.getResult(operationId)).toStrictEqual(outcome);
      await expectUsable(w);
    });

    test.each([
      ["resumable", "completed", state.resumed],
      ["aborting", "aborted", state.aborted],
    ])("goes on from format 1 when it is %s, and leaves nothing behind", async (status, kind, expected) => {
      const w = world(backend);
      const { harness, open } = await reopenAt(w, state, async (first, operationId) => {
        if (status === "aborting") await crashWhileAborting(w, first, operationId);
        await w.session().then((session) => session.close());
        const records = await inFormat1(w.repo.export("s"));
        await w.repo.delete("s");
        await w.repo.import("s", records);
      });
      expect([open[0].status, (await w.repo.list())[0].status]).toEqual([status, status]);
      expect(unwrap(await harness.resume()).kind).toBe(kind);
      expect(await history(harness)).toEqual(expected);
      for (const prefix of ["operation/", "due/", "wait/", "run/resumable/", "run/aborting/"])
        expect(await w.repo.scanIndex({ prefix })).toEqual([]);
      await expectUsable(w);
    });

    test("aborts without a request", async () => {
      const w = world(backend);
      const { harness, models, operationId } = await reopenAt(w, state);
      await harness.steer("X");
      const outcome = unwrap(await harness.abort());

      expect(outcome).toMatchObject({ kind: "aborted", runId: operationId });
      expect(texts(outcome.drained.steer)).toEqual(["X"]);
      expect(await history(harness)).toEqual(state.aborted);
      expect([...models.requests, ...models.polled]).toEqual([]);
      expect(models.cancelled).toHaveLength(state.at.startsWith("deferred") ? 1 : 0);
      await expectUsable(w);
    });

    test("finishes an abort that the crash interrupted", async () => {
      const w = world(backend);
      const { harness, open, models } = await reopenAt(w, state, async (first, operationId) => {
        await first.followUp("X");
        await crashWhileAborting(w, first, operationId);
      });
      expect(open[0].status).toBe("aborting");
      expect(await w.repo.list()).toMatchObject([{ status: "aborting" }]);
      expect(texts((await snapshotOf(harness)).operation.drained.followUp)).toEqual(["X"]);
      const outcome = unwrap(await harness.resume());

      expect(outcome.kind).toBe("aborted");
      expect(texts(outcome.drained.followUp)).toEqual(["X"]);
      expect(await history(harness)).toEqual(state.aborted);
      expect([...models.requests, ...models.polled]).toEqual([]);
    });
  });
});
