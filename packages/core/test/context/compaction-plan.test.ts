// docs/compaction.md, "When it compacts" and "What is kept".
import { overThreshold, planCompaction, summarySource, withoutMedia } from "@keelson/core/internal";
import { jsonSize } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { call, compaction, file, image, reply, result, text, tokens, transcript, user } from "./support.ts";

const from = (at, offset = 0) => ({ entryId: `e${at}`, offset });
const chat = (...sizes) => sizes.map((size, at) => (at % 2 ? reply : user)(tokens(size)));

test.each([
  [900, true, 100, false],
  [901, true, 100, true],
  [901, false, 100, false],
  [750, true, 600, false],
  [751, true, 600, true],
])(
  "%i of 1,000 tokens, with enabled %s and %i reserved, is over the threshold: %s",
  (size, enabled, reserveTokens, isOver) => {
    expect(overThreshold(size, { enabled, reserveTokens }, 1000)).toBe(isOver);
  },
);

describe("the cut", () => {
  /** It keeps 100 tokens. */
  const plan = (reason, items, room = {}) =>
    planCompaction(
      transcript(...items),
      {},
      reason,
      { keepRecentTokens: 100 },
      { contextWindow: 100_000, maxBytes: 1e6, scale: 1, ...room },
    );
  const even = chat(50, 50, 50, 50, 50);
  const turn = [reply([call("a")]), result("a", tokens(500))];
  const unseen = { type: "custom", customType: "log", data: "x".repeat(3000) };

  test.each([
    ["keeps keepRecentTokens", {}, from(3)],
    ["and no more than a quarter of the window", { contextWindow: 399 }, from(4)],
    ["as the model counts them", { scale: 2 }, from(4)],
    ["and up to a quarter of the memory", { maxBytes: 4 * (jsonSize(even[3]) + jsonSize(even[4])) }, from(3)],
    ["but no more", { maxBytes: 4 * (jsonSize(even[3]) + jsonSize(even[4])) - 1 }, from(4)],
  ])("%s", (_, room, expected) => {
    for (const reason of ["manual", "threshold", "overflow"])
      expect(plan(reason, even, room)).toEqual(expected);
  });

  // `null` keeps nothing, and `undefined` does not compact.
  test.each([
    ["nothing", [], undefined, undefined, undefined],
    ["only a failed response", [reply("A", { stopReason: "error" })], undefined, undefined, undefined],
    ["one short exchange", chat(1, 1), null, undefined, null],
    ["two short exchanges", chat(1, 1, 1, 1), from(2), undefined, from(2)],
    ["a long newest prompt", chat(1, 1, 500), null, from(2), null],
    ["a long newest result", [user("A"), ...turn], null, from(1), null],
    [
      "a long call with a short result",
      [user("A"), reply([text(tokens(500)), call("a")]), result("a", "1"), reply("B")],
      from(3),
      from(3),
      from(3),
    ],
    ["a fresh compaction", [compaction("Notes", even)], undefined, undefined, from(0, 3)],
    [
      "a fresh compaction with an image",
      [compaction("Notes", [...chat(1, 500), user([image()])])],
      from(0, 2),
      undefined,
      null,
    ],
    [
      "an image, which a manual one drops",
      [...chat(1, 500), user([image()]), reply("A")],
      from(2),
      from(3),
      from(3),
    ],
    [
      "a file that the model has yet to see",
      [...chat(1, 1), user([text("A"), file()]), user("B")],
      from(3),
      from(2),
      from(3),
    ],
    [
      "a file that it has seen",
      [user("A"), reply([call("a")]), result("a", [file()]), user([text("B")])],
      from(3),
      from(3),
      from(3),
    ],
  ])("of %s", (_, items, manual, threshold, overflow) => {
    expect(["manual", "threshold", "overflow"].map((reason) => plan(reason, items))).toEqual([
      manual,
      threshold,
      overflow,
    ]);
  });

  const withFile = [...chat(1, 1), user([file({ data: "A".repeat(4000) })]), user("B")];
  const long = [user("A"), reply([call("a")]), result("a", tokens(5000))];

  test.each([
    ["keeps the newest turn if memory holds it", long, 11_000, from(1)],
    ["and not otherwise", long, 9000, null],
    ["keeps the newest prompt in any case", chat(1, 1, 5000), 9000, from(2)],
    ["keeps an unseen file in half the memory", withFile, 9000, from(2)],
    ["and not in more", withFile, 8000, from(3)],
    ["drops entries that take a quarter of the memory", [unseen], 11_000, null],
    ["and not less", [unseen], 13_000, undefined],
    ["drops them though all messages stay", [unseen, user("A")], 11_000, from(1)],
    [
      "leaves a fresh compaction in half the memory",
      [compaction("", even)],
      2 * jsonSize(transcript(compaction("", even))),
      undefined,
    ],
    [
      "and not in more",
      [compaction("", chat(500, 1, 1))],
      2 * jsonSize(transcript(compaction("", chat(500, 1, 1)))) - 1,
      from(0, 1),
    ],
  ])("at the threshold, %s", (_, items, maxBytes, expected) => {
    expect(plan("threshold", items, { maxBytes })).toEqual(expected);
  });
});

describe("what a summary covers", () => {
  const [a, b, c, d] = [user("A"), reply("B"), user([image()]), reply("D")];
  const entries = transcript(compaction("Notes", [a, b]), c, reply("X", { stopReason: "error" }), d);
  const keeping = (keepFrom, reason = "threshold") => ({ kind: "compaction", reason, keepFrom });

  test.each([
    [keeping(null), "Notes", [a, b, c, d], []],
    [keeping(from(1)), "Notes", [a, b], [c, d]],
    [keeping(from(1), "manual"), "Notes", [a, b], [withoutMedia(c), d]],
    [keeping(from(0, 1)), "Notes", [a], [b, c, d]],
    [{ kind: "navigation", ancestorId: "e1" }, "", [d], []],
    [{ kind: "navigation", ancestorId: null }, "Notes", [a, b, c, d], []],
  ])("for %j", (goal, previousSummary, messages, retainedTail) => {
    expect(summarySource(entries, {}, goal)).toEqual({ previousSummary, messages, retainedTail });
  });

  test("an edit is shown in the call that it belongs to, even if ids repeat, and in no call before a prompt", () => {
    const note = (to) =>
      text(
        `[The person who reviewed this call edited its arguments. What follows is its result with {"to":${to}}]\n`,
      );
    const response = (...targets) => reply([text("All"), ...targets.map((to) => call("a", { to }))]);
    const edited = (to) => result("a", "Sent", { editedArgs: { to } });
    const noted = (to) => result("a", [note(to), text("Sent")]);
    const stored = [a, response(0, 0, 0, 0), edited(1), result("a", "Sent"), edited(3), a, edited(4)];
    expect(summarySource(transcript(...stored), {}, keeping(null)).messages).toEqual([
      a,
      response(1, 0, 3, 0),
      noted(1),
      result("a", "Sent"),
      noted(3),
      a,
      noted(4),
    ]);
  });
});
