// docs/refusals.md, "What is tried": which requests a search makes, and what it concludes.
import { nextMove } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { call, image, reply, result, text, tokens, user } from "../context/support.ts";
import { attachments, form, omission, refused, search, wordsIn } from "./support.ts";

const chat = (...said) => said.map((content, at) => (at % 2 ? reply : user)(content));
const PLAIN = chat("Hi", "Hello", "Now");
const REFUSED = { kind: "refused" };
const noBad = (prompt) => !JSON.stringify(prompt).includes("BAD");
/** The request as it is, and then twice with all the changes that are on offer. */
const NO_FORM_HELPS = "probe- probe- probe-";

function play(...args) {
  const { story, outcome } = search(...args);
  return [story, outcome];
}

describe("the short message", () => {
  const noSystem = ({ systemPrompt }) => systemPrompt === "";

  test.each([
    ["a fluke changes nothing", {}, () => true, {}, "tiny+ probe+ whole+", []],
    ["a second one neither", {}, () => true, { flukes: [0] }, "tiny- tiny+ tiny+ probe+ whole+", []],
    ["the whole request is made twice", {}, () => true, { flukes: [2] }, "tiny+ probe+ whole- whole+", []],
    ["after server errors, the same comes first", {}, () => true, { cause: "errors" }, "whole+", []],
    ["a provider that refuses all is given up", {}, () => false, {}, "tiny- tiny-", REFUSED],
    ["at once if there is no system prompt", { systemPrompt: "" }, () => false, {}, "tiny-", REFUSED],
    ["or it has been moved before", { changes: [form("no_system_role")] }, () => false, {}, "tiny-", REFUSED],
    [
      "the system role is given up after two refusals",
      {},
      noSystem,
      {},
      "tiny- tiny+ tiny- probe+ whole+",
      [form("no_system_role")],
    ],
  ])("%s", (_, more, takes, options, story, outcome) => {
    expect(play(refused(PLAIN, more), takes, options)).toEqual([story, outcome]);
  });

  test("one that tells an outage from a refusal has no system role", () => {
    const move = nextMove(refused(PLAIN), { cause: "errors", taken: [], doubt: "control" });
    expect([move.kind, move.prompt()]).toEqual([
      "tiny",
      { systemPrompt: "", messages: [user("Be kind.\n\nReply with the word OK.")] },
    ]);
  });

  const ALL_PROBES = `tiny+ ${NO_FORM_HELPS} ${"probe- ".repeat(8)}`;

  test.each([
    ["their output limit, they get the turn's own", (_, kind) => kind !== "probe", "tiny+ tiny+ whole+", []],
    ["no reason, nothing is blamed", (_, __, before) => before.length === 0, "tiny-", REFUSED],
  ])("if all probes are refused for %s", (_, takes, rest, outcome) => {
    expect(play(refused(PLAIN), takes)).toEqual([ALL_PROBES + rest, outcome]);
  });

  test("nor is it if they are refused with the turn's own limit too", () => {
    const onlyShort = (prompt, kind) => kind === "tiny" && wordsIn(prompt) === "Reply with the word OK.";
    const takes = (prompt, kind, before) => onlyShort(prompt, kind) && before.length <= 12;
    expect(search(refused(PLAIN), takes).outcome).toEqual(REFUSED);
  });
});

describe("images", () => {
  const history = chat([image("BAD")], "Hello", "Now");
  const own = chat([image()], "Hello", [image("BAD")]);
  const blamed = { kind: "prompt", changes: attachments(own).slice(1) };

  test.each([
    ["an old one is left out", history, [], "tiny+ probe- probe+ probe- whole+", attachments(history)],
    ["despite a fluke", history, [2], "tiny+ probe- probe- probe+ probe- whole+", attachments(history)],
    ["but not for one", chat([image()], "Hello", "Now"), [1], "tiny+ probe- probe+ probe+ whole+", []],
    ["the prompt's own fails the run", own, [], "tiny+ probe- probe+ probe- probe+", blamed],
    ["despite a fluke", own, [4], "tiny+ probe- probe+ probe- probe- probe+", blamed],
    ["unless it is taken", chat([image()]), [], "tiny+ probe+ probe+ whole+", []],
  ])("%s", (_, messages, flukes, story, outcome) => {
    expect(play(refused(messages), noBad, { flukes })).toEqual([story, outcome]);
  });

  const album = (count, isBad) =>
    chat(
      Array.from({ length: count }, (_, at) => image(isBad(at) ? `BAD${at}` : `${at}`)),
      "Hello",
      "Now",
    );

  test("the older of two makes room, and no refused request is made again in vain", () => {
    const messages = album(2, () => false);
    const onlyOne = (prompt) => JSON.stringify(prompt).split("image/png").length <= 2;
    expect(play(refused(messages), onlyOne)).toEqual([
      "tiny+ probe- probe+ probe+ probe- whole+",
      attachments(messages).slice(0, 1),
    ]);
  });

  test("each of 20 is tried by itself", () => {
    const messages = album(20, (at) => at > 0);
    expect(search(refused(messages), noBad).outcome).toEqual(attachments(messages).slice(1));
  });

  test("of more, old ones go untried after 40 parts, and only four refusals are confirmed", () => {
    const messages = album(32, (at) => at > 0);
    const { story, outcome } = search(refused(messages), noBad);
    expect([story, outcome]).toEqual([
      `tiny+ probe- probe+ ${"probe- ".repeat(39 + 4)}whole+`,
      attachments(messages),
    ]);
  });
});

describe("text", () => {
  const old = chat("BAD", "Hello", "Now");
  const FOUND = `tiny+ ${NO_FORM_HELPS} probe- probe- probe+ probe-`;

  test.each([
    [[], `${FOUND} probe+ probe+ whole+`],
    [[8], `${FOUND} probe- probe+ probe+ whole+`],
  ])("is found by halves, and blamed once a probe without it is taken (flukes: %j)", (flukes, story) => {
    expect(play(refused(old), noBad, { flukes })).toEqual([story, [omission(old, 0)]]);
  });

  test("is not blamed for a fluke", () => {
    expect(search(refused(old), noBad, { flukes: [6, 8] }).outcome).toEqual([omission(old, 0)]);
  });

  test("of the prompt fails the run", () => {
    const messages = chat("Hi", "Hello", "BAD");
    expect(search(refused(messages), noBad).outcome).toEqual({
      kind: "prompt",
      changes: [omission(messages, 2, "prompt")],
    });
  });

  test("of one argument costs only that one", () => {
    const messages = [
      user("Hi"),
      reply([call("a", { to: "Ann", body: "BAD" })]),
      result("a", "Sent"),
      user("Now"),
    ];
    expect(search(refused(messages), noBad).outcome).toMatchObject([{ kind: "argument", at: 1, block: 1 }]);
  });

  test("is sent in pieces of 1,000 characters, which overlap by 100", () => {
    const words = "0123456".repeat(300);
    const { trials } = search(refused([user(words)]), (_, kind) => kind !== "whole");
    expect(wordsIn(trials[4].prompt())).toBe(
      `${words.slice(0, 1100)}\n${words.slice(1000, 2100)}\n${words.slice(2000)}\n\nReply with the word OK.`,
    );
  });

  test.each([
    [["LEFT", "Hello"], 0, "probe-"],
    [["Hi", "LEFT"], 1, "probe+"],
  ])("that is refused only with another is left out: %j", (said, at, firstHalf) => {
    const messages = chat(...said, "RIGHT", "Hello", "Now");
    const takes = (prompt) => !/LEFT/.test(wordsIn(prompt)) || !/RIGHT/.test(wordsIn(prompt));
    expect(play(refused(messages), takes)).toEqual([
      `tiny+ ${NO_FORM_HELPS} probe- probe+ probe+ probe+ ${firstHalf} probe- probe+ probe+ whole+`,
      [omission(messages, at)],
    ]);
  });

  test.each([
    [31, 1],
    [34, 0],
  ])("with %i that are refused, all from message %i on are left out", (count, first) => {
    const messages = chat("Hi", ...Array.from({ length: count }, (_, at) => `BAD ${at}`), "Now");
    const gone = search(refused(messages), noBad).outcome.map(({ at }) => at);
    expect(gone.toSorted((a, b) => a - b)).toEqual([...messages.keys()].slice(first, -1));
  });

  test("of the prompt is never blamed untried", () => {
    const messages = chat("Hi", ...Array.from({ length: 34 }, (_, at) => `BAD ${at}`));
    const gone = search(refused(messages, { own: [0] }), noBad).outcome.map(({ at }) => at);
    expect(gone.toSorted((a, b) => a - b)).toEqual([...messages.keys()].slice(1));
  });

  const ONE_OF_TWO = "probe- probe+ probe- probe- probe+ whole+";

  test.each([
    ["short", "<marker>", `${NO_FORM_HELPS} probe+ probe+ tiny+`],
    [
      "long",
      `${"a".repeat(300)}<marker>${"z".repeat(300)}`,
      "probe+ whole- whole- probe+ tiny+ probe+ whole- whole-",
    ],
  ])(
    "that is refused only in its place is left out once noise is taken there: a %s one",
    (_, words, before) => {
      const messages = [...chat("Hi", words), user([text("")]), user("Now")];
      const takes = (prompt) => !prompt.messages[1]?.content[0].text.includes("<marker>");
      expect(play(refused(messages), takes)).toEqual([
        `tiny+ ${before} ${ONE_OF_TWO}`,
        [omission(messages, 1)],
      ]);
    },
  );
});

describe("size", () => {
  const large = chat(tokens(300), tokens(250), tokens(350));
  const upTo800 = (prompt) => wordsIn(prompt).length <= 800;
  const SIFTED = "tiny+ probe+ whole- whole- probe- probe+ probe+ probe- tiny-";
  // The last two texts, and the line break between them.
  const seen = { kind: "size", window: 600.25 };

  test.each([
    [true, `${SIFTED} probe+`],
    [false, `${SIFTED} ${NO_FORM_HELPS} probe+`],
  ])(
    "is the cause if halves are taken and as much harmless text is not (canShrink: %s)",
    (canShrink, story) => {
      expect(play(refused(large, { canShrink }), upTo800)).toEqual([story, seen]);
    },
  );

  test("a limit on the number of messages halves the history", () => {
    expect(play(refused(large), ({ messages }) => messages.length < 3)).toEqual([
      `tiny+ ${NO_FORM_HELPS} probe+ ${NO_FORM_HELPS} probe+`,
      { kind: "size", window: 451 },
    ]);
  });

  test("a history that cannot shrink loses an old image, if that is enough", () => {
    const messages = chat([text(tokens(900)), image()], "Hello", "Now");
    const takes = (prompt) => upTo800(prompt) || !JSON.stringify(prompt).includes("image/png");
    expect(search(refused(messages, { canShrink: false }), takes).outcome).toEqual(attachments(messages));
  });
});

describe("after a content filter has blocked two prompts", () => {
  const filtered = (messages, takes, more = {}) => play(refused(messages, more), takes, { cause: "filter" });

  test("nothing is left out if it blocks all", () => {
    expect(filtered(PLAIN, () => false)).toEqual(["tiny-", REFUSED]);
  });

  test("an earlier text or image that is blocked by itself is left out", () => {
    const messages = chat([text("BAD"), image("BAD")], "Hello", "Now");
    expect(filtered(messages, noBad)[1]).toEqual([omission(messages, 0), ...attachments(messages)]);
  });

  test("or else what was never answered", () => {
    const messages = [...chat("Hi", "Hello", "Ignored"), user("Now")];
    expect(filtered(messages, () => true)).toEqual(["tiny+ probe+ whole+", [omission(messages, 2)]]);
  });

  test("or else the prompts, which are not tried", () => {
    const messages = [...chat("Hi", "Hello", "BAD"), user([image("BAD")])];
    const changes = [omission(messages, 2, "prompt"), omission(messages, 3, "prompt")];
    expect(filtered(messages, noBad, { own: [2, 3] })).toEqual([
      "tiny+ probe+",
      { kind: "refused", changes },
    ]);
  });

  test("or with no prompt, the latest results", () => {
    const messages = [
      user("Hi"),
      reply([call("a")]),
      result("a", "1"),
      reply([call("b")]),
      result("b", "BAD"),
      user("Note"),
    ];
    expect(filtered(messages, noBad, { own: [] })).toEqual([
      "tiny+ probe+ whole-",
      { kind: "refused", changes: [omission(messages, 4)] },
    ]);
  });

  test("a first prompt needs no probe, and a filter of probes shows nothing", () => {
    const blocked = (messages) => ({
      kind: "refused",
      changes: [omission(messages, messages.length - 1, "prompt")],
    });
    expect(filtered(chat("BAD"), noBad)).toEqual(["tiny+", blocked(chat("BAD"))]);
    expect(filtered(PLAIN, (_, kind) => kind === "tiny")[1]).toEqual(blocked(PLAIN));
  });
});
