import * as core from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  ASKED,
  calling,
  callOf,
  decide,
  draftAfter,
  eventsOf,
  eventTypes,
  idOf,
  play,
  refOf,
} from "../stories/drafts.ts";

const CALLED = `${ASKED}; respond calls=pay`;

describe("an approver's edit", () => {
  test.each([
    ["changes a field", { a: 1, b: 2 }, { a: 1, b: 2 }, { a: 1, b: 3 }, { a: 1, b: 3 }],
    ["removes a field", { a: 1, b: 2 }, { a: 1, b: 2 }, { a: 1 }, { a: 1 }],
    ["hides what a hook added", { a: 1 }, { a: 1, key: "s" }, { a: 2, key: "s" }, { a: 2 }],
    ["hides what a hook changed", { a: 1, b: 1 }, { a: 1, b: 9 }, { a: 2, b: 9 }, { a: 2, b: 1 }],
    [
      "hides it deep down",
      { o: { a: 1 } },
      { o: { a: 1, key: "s" } },
      { o: { a: 2, key: "s" } },
      { o: { a: 2 } },
    ],
    ["hides it in a list", { l: [1] }, { l: [1, "s"] }, { l: [2, "s", 3] }, { l: [2, 3] }],
    [
      "hides it where the model gave null",
      { o: null },
      { o: { a: 1, key: "s" } },
      { o: { a: 2, key: "s" } },
      { o: { a: 2 } },
    ],
    ["hides it where the model gave text", { l: "ab" }, { l: ["s", 1] }, { l: ["s", 2] }, { l: [2] }],
    ["hides it under an inherited name", {}, { constructor: "s" }, { constructor: "s", a: 1 }, { a: 1 }],
    [
      "replaces a value of another shape",
      { a: 1, b: [1], c: {} },
      { a: 1, b: [1], c: {} },
      { a: [1], b: { 0: 1 }, c: 1 },
      { a: [1], b: { 0: 1 }, c: 1 },
    ],
  ])("as the model is shown it %s", async (_, own, asked, args, edited) => {
    const draft = await calling({ arguments: own });
    decide(draft, { next: "ask", final: { args: asked } });
    core.decideCall(draft, idOf(draft, "pay"), { decision: "approved", args });
    expect(callOf(draft, "pay").edited).toStrictEqual(edited);
  });

  test("builds on an earlier one, loses its signature, and keeps what was asked about", async () => {
    const draft = await draftAfter(CALLED);
    const final = { args: { a: 1, b: 1 }, edited: { a: 1 }, parsed: { a: 9 }, signature: "s" };
    decide(draft, { next: "ask", final });
    const approval = core.decideCall(
      draft,
      idOf(draft, "pay"),
      { decision: "approved", args: { a: 1 } },
      { a: 1, b: 2 },
    );
    expect(approval).toEqual({ decision: "approved", args: { a: 1 }, decidedAt: 1000 });
    const args = { a: 1, b: 2 };
    expect(callOf(draft, "pay")).toEqual({
      ...refOf(draft),
      contentIndex: 0,
      status: "awaiting_approval",
      args,
      edited: args,
      rewritten: true,
      unedited: final,
      approval,
    });
    expect(eventsOf(draft, "approval_decided")).toEqual([
      { invocationId: idOf(draft, "pay"), toolName: "pay", ...approval },
    ]);
  });

  test("of a call that was never asked about does nothing", async () => {
    const draft = await draftAfter(CALLED);
    expect(play(draft, "approve pay")).toBe("no such question");
    expect(eventTypes(draft)).toEqual([]);
  });
});
