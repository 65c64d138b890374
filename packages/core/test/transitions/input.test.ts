// What becomes of the input that waits while an operation is open.
import * as core from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  ASKED,
  draftAfter,
  placedTexts,
  play,
  READY,
  send,
  standing,
  user,
  writesOf,
} from "../stories/drafts.ts";

const WHO = { actor: "ann", metadata: { team: 1 } };
const SCHEMA = { type: "object" };
const BROKEN = core.failure("provider_error", "Broken.");

describe("a sent message", () => {
  test.each([
    [{}, undefined],
    [{ outputSchema: SCHEMA }, true],
  ])("with the terms %j has its run to itself: %s", async (terms, exclusive) => {
    for (const script of ["", READY]) {
      const draft = await draftAfter(script);
      send(draft, "Mine", { ...terms, ...WHO });
      if (script) core.endOperation(draft, BROKEN);
      const { meta } = draft.operation;
      expect([meta.exclusive, meta.outputSchema, meta.actor, placedTexts(draft)]).toEqual([
        exclusive,
        terms.outputSchema,
        "ann",
        ["Mine"],
      ]);
      expect(writesOf(draft, "send").at(-1)).toEqual({
        lane: "main",
        entryId: draft.state.tipId,
        runId: meta.id,
      });
    }
  });

  /** A draft whose run has ended, and left a message that is to follow the first entry. */
  async function editing() {
    const draft = await draftAfter(`${ASKED}; respond Done`);
    const [first] = draft.transcript();
    const { entryId } = send(draft, "Edit", { afterId: first.id });
    play(draft, "finish");
    expect(draft.operation.state).toMatchObject({
      at: "navigation.ready_to_commit",
      targetId: first.id,
      forEntryId: entryId,
    });
    return draft;
  }

  test.each([
    ["clock 1000", ["Go", "Edit"]],
    ["append Note; next-run Other", ["Go", "Note", "Other", "Edit"]],
  ])("is led to its entry, with what was queued on the way: %s", async (inputs, texts) => {
    const draft = await editing();
    play(draft, `${inputs}; commit-navigation`);
    expect([standing(draft), placedTexts({ placed: draft.transcript() })]).toEqual(["starting", texts]);
  });

  test("that is withdrawn on the way leaves the tip where it was", async () => {
    const draft = await editing();
    play(draft, "next-run Other; withdraw Edit; commit-navigation");
    expect([standing(draft), draft.state.tipId]).toEqual(["declined", draft.lane.state.tipId]);
  });

  test.each([
    ["send More", true],
    ["send More; follow-up Again", false],
  ])("is left to its own run by one that is at its limit: %s", async (inputs, isReady) => {
    expect(core.isReadyToFinish(await draftAfter(`${ASKED}; respond Done; ${inputs}`, { maxTurns: 1 }))).toBe(
      isReady,
    );
  });
});

test("as a run ends, only what could not join it becomes a sent message", async () => {
  const draft = await draftAfter(
    `${READY}; steer Mine; steer Hers actor=ann; next-run Later actor=ann; send Sent actor=ann`,
  );
  core.passOnUnjoined(draft);
  expect(draft.state.inbox.map(({ sendId }) => sendId)).toEqual([
    undefined,
    draft.state.inbox[1].entryId,
    undefined,
    "Sent",
  ]);
});

describe("an append that is placed after the answer", () => {
  const broken = () => {
    throw new Error("Oops.");
  };

  test.each([
    ["is a prompt", () => [user("Hi")], "assistant"],
    ["is blank", () => [user(" ")], "finish"],
    ["is not shown", () => [], "finish"],
    ["cannot be projected", broken, "assistant"],
  ])("needs another only if the model may find a prompt in it: one that %s", async (_, note, next) => {
    const draft = await draftAfter(`${ASKED}; respond Done; append; checkpoint`, { projectors: { note } });
    expect(draft.operation.state.next).toBe(next);
  });

  test.each([
    ["a turn begins", "prompt Go; start", "checkpoint"],
    ["a request overflows", ASKED, "respond fails=overflow"],
  ])("fails its run if its projector throws as %s", async (_, script, input) => {
    const draft = await draftAfter(`append; ${script}`);
    draft.lane.settings.projectors = { note: broken };
    play(draft, input);
    expect(draft.state.lastResult.error).toEqual({
      code: "configuration_error",
      message: expect.stringMatching(/^An entry projector failed: .*Oops\./),
    });
  });
});
