import * as core from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  ASKED,
  calling,
  callOf,
  decide,
  draftAfter,
  eventsOf,
  IMAGE,
  idOf,
  placedTexts,
  play,
  refOf,
  standing,
  writesOf,
} from "../stories/drafts.ts";

const CALLED = `${ASKED}; respond calls=pay`;
const FOR_ANN = "prompt Go actor=ann; start; checkpoint; request; respond calls=pay";
const RUN = { next: "run", final: { args: {} }, replay: "safe", guarded: false };

const error = (text, more) => ({ content: [{ type: "text", text }], isError: true, ...more });
const unknown = (why) =>
  `The outcome of this call is unknown: ${why}. It may or may not have taken effect, so check before you repeat it.`;

describe("the result in a tool's place", () => {
  const mistake = (why) => error(`The tool did not run. ${why}`, { mistake: true });
  const planned = (refusal) => ({ status: "planned", toolName: "pay", refusal });

  test.each([
    [
      planned("cut"),
      undefined,
      mistake("The output limit cut its arguments short. Call it again with less in one call."),
    ],
    [planned("malformed"), undefined, mistake("Its arguments were not a whole JSON object. Call it again.")],
    [
      planned("unknown"),
      undefined,
      mistake('There is no tool named "pay". Use one of the tools that you were offered.'),
    ],
    [planned(), { decision: "denied" }, error("The tool did not run. The call was denied.")],
  ])("of %o with the decision %o says why it did not run", (call, approval, outcome) => {
    expect(core.refusal(call, approval)).toEqual(outcome);
  });

  test("blames the model for invalid arguments, and not for a result that was withheld", () => {
    expect(core.invalidArguments("No cents.")).toEqual(mistake("Its arguments are not valid. No cents."));
    expect(core.WITHHELD).toEqual(
      error(
        "The tool did run, but its result was withheld, because a check of it failed. Do not repeat the call to get it.",
      ),
    );
  });

  test("of a call whose outcome is unknown has its last checkpoint", () => {
    expect(core.unknownOutcome("it broke", { content: [IMAGE], details: 3 })).toEqual({
      content: [{ type: "text", text: `${unknown("it broke")} Its last checkpoint:\n` }, IMAGE],
      details: 3,
      isError: true,
    });
  });

  test.each([
    [error(unknown("it broke")), true],
    [error(unknown("it broke"), { isError: false }), false],
    [error("It broke."), false],
    [{ content: [IMAGE], isError: true }, false],
    [{ content: [], isError: true }, false],
  ])("%j is an unknown outcome: %s", (message, is) => {
    expect(core.isUnknownOutcome(message)).toBe(is);
  });
});

test.each([
  ["parallel", "pay,look", false],
  ["parallel", "pay,serial", true],
  ["sequential", "pay,look", true],
])("with %s execution, a batch of %s is sequential: %s", async (toolExecution, calls, sequential) => {
  const draft = await draftAfter(`${ASKED}; respond calls=${calls}`, { toolExecution });
  expect(draft.operation.state.batch.sequential).toBe(sequential);
});

test("a call that is run again keeps its start, its approval and its guard", async () => {
  const draft = await draftAfter(`${CALLED}; ask pay; approve pay`);
  decide(draft, { ...RUN, guarded: true });
  draft.plan.now = 2000;
  decide(draft, RUN);
  expect(callOf(draft, "pay")).toEqual({
    ...refOf(draft),
    contentIndex: 0,
    status: "effect_pending",
    args: {},
    approval: { decision: "approved", decidedAt: 1000 },
    startedAt: 1000,
    replay: "safe",
    replays: 1,
    guarded: true,
  });
});

test.each([
  [undefined, 3],
  ["agent", 1],
])("under the hosting %s, three replays count as %i", async (hosting, replays) => {
  const draft = await draftAfter(CALLED + "; run pay replay=safe".repeat(4), { hosting });
  expect(callOf(draft, "pay").replays).toBe(replays);
});

test("progress writes nothing for a call that was never replayed, or has not started", async () => {
  const draft = await draftAfter(`${CALLED},look; run pay`);
  for (const name of ["pay", "look"]) core.noteProgress(draft, idOf(draft, name));
  core.amendCall(draft, idOf(draft, "look"), () => ({ suspended: true }));
  expect(draft.state).toBe(draft.lane.state);
});

test.each([
  [500, 1500],
  [core.LAST_DATE - 1000, core.LAST_DATE],
  [core.LAST_DATE - 999, undefined],
])(
  "a question with a timeout of %i expires at %s, and shows what the schema made of its arguments",
  async (timeoutMs, expiresAt) => {
    const draft = await draftAfter(CALLED);
    decide(draft, {
      next: "ask",
      final: { args: { cents: "5" }, parsed: { cents: 5 } },
      timeoutMs,
      editError: "No.",
    });
    expect(eventsOf(draft, "approval_requested")).toEqual([
      { invocationId: idOf(draft, "pay"), toolName: "pay", args: { cents: 5 }, expiresAt, editError: "No." },
    ]);
  },
);

test.each([false, true])(
  "a result's entry holds all that is known of its call, and an error is no JSON: %s",
  async (isError) => {
    const draft = await draftAfter(`${FOR_ANN}; ask pay; approve pay by=bob`);
    const id = idOf(draft, "pay");
    decide(draft, {
      ...RUN,
      final: {
        args: { cents: "5" },
        parsed: { cents: 5 },
        edited: { cents: 4 },
        rewritten: true,
        parsedHash: "h",
      },
    });
    draft.plan.now = 2000;
    const content = [{ type: "text", text: "1" }];
    core.finishCall(draft, id, {
      outcome: { content, details: 2, isError, json: true, causes: ["Why"] },
      hasCheckpoint: true,
    });
    expect(draft.placed).toEqual([
      {
        id,
        parentId: draft.lane.state.tipId,
        seq: expect.any(Number),
        timestamp: 2000,
        type: "message",
        message: {
          role: "toolResult",
          toolCallId: "c0",
          toolName: "pay",
          content,
          details: 2,
          editedArgs: { cents: 4 },
          isError,
          timestamp: 2000,
        },
        args: { cents: 5 },
        parsedHash: "h",
        json: isError ? undefined : true,
        approval: { decision: "approved", by: "bob", decidedAt: 1000 },
        actor: "ann",
        startedAt: 1000,
        causes: ["Why"],
      },
    ]);
    expect([writesOf(draft, "op.checkpoint"), writesOf(draft, "op.memo")]).toEqual([["deleted"], []]);
  },
);

test("a call that nobody answered names no actor, and its tool's spend is charged to it", async () => {
  const draft = await draftAfter(`${FOR_ANN}; run pay`);
  play(draft, "result pay Paid tokens=5");
  const [{ actor, external }] = draft.placed;
  expect({ actor, external }).toEqual({});
  expect(eventsOf(draft, "usage")).toMatchObject([
    { row: { source: "tool", entryId: idOf(draft, "pay"), runId: "op1", usage: { totalTokens: 5 } } },
  ]);
});

test.each([
  [undefined, { cents: 5 }],
  [{ args: { cents: 6 } }, { cents: 6 }],
])(
  "a call that never ran is announced with its final arguments, or else the model's: %j",
  async (final, args) => {
    const draft = await calling({ arguments: { cents: 5 } });
    decide(draft, { next: "close", outcome: core.CANCELLED, final });
    expect(eventsOf(draft, "tool_start")).toMatchObject([{ ...refOf(draft), args }]);
  },
);

test("an external call's result says who was asked and who answered, and only its fingerprint is kept apart", async () => {
  const draft = await draftAfter(FOR_ANN);
  const terms = { client: true, interruptible: true, guarded: true };
  decide(draft, { next: "await", final: { args: {} }, timeoutMs: 500, ...terms });
  expect(callOf(draft, "pay")).toEqual({
    ...refOf(draft),
    contentIndex: 0,
    status: "awaiting_result",
    args: {},
    startedAt: 1000,
    expiresAt: 1500,
    ...terms,
  });
  core.resolveCall(draft, idOf(draft, "pay"), { result: { given: 1 }, fingerprint: "print", by: "bob" });
  play(draft, "take-result pay Paid");
  expect(draft.placed).toMatchObject([{ actor: "ann", external: { client: true, by: "bob" } }]);
  expect([writesOf(draft, "op.external"), writesOf(draft, "resolved")]).toEqual([
    [{ given: 1 }, "deleted"],
    ["print"],
  ]);
});

test("a message that is already queued interrupts an external call as its wait begins", async () => {
  const draft = await draftAfter(`${CALLED}; follow-up Stop`);
  decide(draft, { next: "await", final: { args: {} }, interruptible: true });
  play(draft, "refuse pay");
  expect(placedTexts(draft)).toEqual([
    unknown("a new message, which comes next, interrupted the wait for its result"),
  ]);
});

test.each([
  ["an external call that still waits", `${CALLED}; hand-out pay`],
  ["a call that has its outcome", `${ASKED}; respond calls=look,pay; run look pay; result pay Paid`],
  ["a batch that a sibling has placed", `${CALLED}; run pay; result pay Paid`],
])("closing passes over %s", async (_, script) => {
  const draft = await draftAfter(script);
  core.closeCalls(
    draft,
    new Map([
      [idOf(draft, "pay"), undefined],
      ["no such call", undefined],
    ]),
  );
  expect(draft.state).toBe(draft.lane.state);
});

describe("a model whose calls are all mistakes", () => {
  /** Plays a turn for each list of tools. `pay` is blocked, which is no mistake of the model's. */
  function turns(draft, lists) {
    for (const calls of lists) {
      play(draft, `request; respond calls=${calls}`);
      const ends = draft.operation.state.batch.calls.map(({ invocationId, toolName }) => [
        invocationId,
        toolName === "pay" ? { outcome: core.notRun("No.") } : undefined,
      ]);
      core.closeCalls(draft, new Map(ends));
      play(draft, "checkpoint");
    }
  }
  const FOUR = Array(4).fill("nope");
  const LEAD =
    "Every tool call was refused for 5 turns in a row. Prompt again, make the tools' schemas and descriptions clearer, or use another model.";

  test("fails its run in the fifth turn in a row", async () => {
    const draft = await draftAfter("prompt Go; start; checkpoint", { compaction: false });
    turns(draft, [...FOUR, "nope,pay", ...FOUR]);
    expect(standing(draft)).toBe("assistant.ready");
    turns(draft, ["nope"]);
    expect(draft.state.lastResult.error).toEqual({
      code: "invalid_tool_calls",
      message: `${LEAD} The last call, to nope, was told: The tool did not run. There is no tool named "nope". Use one of the tools that you were offered.`,
    });
  });

  test("has no more than 500 characters of the last quoted", async () => {
    const draft = await draftAfter("prompt Go; start; checkpoint", { compaction: false });
    turns(draft, [...FOUR, "x".repeat(600)]);
    expect(draft.state.lastResult.error.message).toBe(LEAD + " The last call, to ".padEnd(500, "x"));
  });
});

test("a large result that waits for an earlier call is stored whole, and is not placed until memory has it again", async () => {
  const draft = await draftAfter(`${CALLED},look; run pay look`);
  const details = "x".repeat(300_000);
  core.finishCall(draft, idOf(draft, "look"), { outcome: { ...core.textOutcome("Found", false), details } });
  draft.seal();
  const [stored] = writesOf(draft, "op.call");
  expect([stored, callOf(draft, "look")].map(({ result }) => result.message.details === details)).toEqual([
    true,
    false,
  ]);
  play(draft, "result pay Paid");
  expect(placedTexts(draft)).toEqual(["Paid"]);
  core.restoreResult(draft, stored);
  core.closeCalls(draft, new Map());
  expect([placedTexts(draft), standing(draft)]).toEqual([["Paid", "Found"], "checkpoint"]);
});
