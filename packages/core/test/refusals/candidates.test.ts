// Which changes a search offers, and which it guesses from those that have helped before.
import { describe, expect, test } from "vitest";
import { call, image, reply, result, text, thinking, user } from "../context/support.ts";
import { attachments, form, refused, search } from "./support.ts";

const HI = user("Hi");
const [SAYS, THINKS] = [reply("A"), reply([thinking("Hm"), text("A")])];
const between = (...responses) => [HI, ...responses.flatMap((response) => [response, HI])];

describe("on offer", () => {
  /** The provider takes the probe that has every change, and none that has fewer. */
  const offered = (messages, more) =>
    search(refused(messages, more), (_, kind, before) =>
      kind === "probe" ? before.at(-2) === "tiny" : kind === "tiny" || before.includes("tiny"),
    ).outcome;

  test.each([
    ["for no message", between(SAYS, SAYS), [], []],
    ["for those that the model has answered", between(THINKS, SAYS), [], [[0, 3]]],
    ["for the new ones", between(SAYS, THINKS), [], [[3, 5]]],
    [
      "for both, the new ones first",
      between(THINKS, THINKS),
      [],
      [
        [3, 5],
        [0, 3],
      ],
    ],
    [
      "for all at once if another model answered last",
      between(THINKS, { ...THINKS, model: "two" }),
      [],
      [[0, 5]],
    ],
    ["not where it holds already", between(THINKS, THINKS), [form("no_thinking", 0, 3)], [[3, 5]]],
  ])("is a form %s", (_, messages, changes, spans) => {
    expect(offered(messages, { forms: ["no_thinking"], changes })).toEqual(
      spans.map((span) => form("no_thinking", ...span)),
    );
  });

  const other = (content) => reply(content, { model: "two" });
  const oneCall = [HI, other([call("a")]), result("a", "1")];
  const twoCalls = [HI, other([call("a"), call("b")]), result("a", "1"), result("b", "2")];
  const forms = [
    "plain_text",
    "plain_call_ids",
    "alternating_roles",
    "answer_after_results",
    "one_call_a_turn",
    "no_thinking",
    "calls_as_text",
  ];

  test.each([
    ["plain messages", between(other("A")), []],
    ["a prompt in a block", [user([text("A")])], ["plain_text"]],
    ["two prompts in one", [user([text("A"), text("B")])], ["plain_text"]],
    ["a response in two blocks", between(other([text("A"), text("B")])), ["plain_text"]],
    ["two prompts", [HI, HI], ["alternating_roles"]],
    ["a signature", between(other([{ ...text("A"), textSignature: "s" }])), ["no_thinking"]],
    ["a signature that is unset", between(other([{ ...text("A"), textSignature: undefined }])), []],
    ["a call", oneCall, ["plain_call_ids", "calls_as_text"]],
    // As text, the two calls are two blocks, and the results and the prompt are two user messages.
    ["two calls", twoCalls, ["plain_text", "plain_call_ids", "one_call_a_turn", "calls_as_text"]],
    [
      "a prompt after a result",
      [...oneCall, HI],
      ["plain_call_ids", "alternating_roles", "answer_after_results", "calls_as_text"],
    ],
  ])("for %s are the forms that would change something", (_, messages, kinds) => {
    expect(offered(messages, { forms })).toEqual(kinds.map((kind) => form(kind, 0, messages.length)));
  });

  test("the system prompt is moved for good, if there is one", () => {
    expect(offered(between(SAYS), { forms: ["no_system_role"] })).toEqual([form("no_system_role")]);
    expect(offered(between(SAYS), { forms: ["no_system_role"], systemPrompt: "" })).toEqual([]);
  });

  test("of two changes that would each do, a form is taken over an omission", () => {
    const messages = [user([image()]), THINKS, HI];
    const takes = (prompt) => !/image\/png.*"thinking"/.test(JSON.stringify(prompt));
    expect(search(refused(messages, { forms: ["no_thinking"] }), takes).outcome).toEqual([
      form("no_thinking", 1, 3),
    ]);
  });
});

describe("guessed", () => {
  /** The changes of each whole request before the first short one. The provider takes only a probe with all of a guess. */
  function guessed(messages, changes) {
    const takes = (_, kind, before) =>
      kind === "probe" && before.at(-1) === "probe" && before.at(-2) === "whole";
    const { trials } = search(
      refused(messages, { forms: ["plain_call_ids", "no_thinking"], changes }),
      takes,
    );
    return trials.filter(({ kind }) => kind === "whole").map((trial) => trial.changes);
  }
  const before = [form("no_thinking", 0, 3)];

  test.each([
    [
      "for good if nothing passed without it since",
      between(THINKS, SAYS, THINKS),
      before,
      [[], [form("no_thinking", 5)]],
    ],
    ["for now if something did", between(THINKS, THINKS, THINKS), before, [[], [form("no_thinking", 5, 7)]]],
    [
      "by its latest use",
      between(THINKS, THINKS, THINKS, THINKS),
      [form("no_thinking", 1, 2), form("no_thinking", 5, 7), form("plain_text", 0, 1)],
      [[], [form("no_thinking", 7)]],
    ],
    ["not if it would change nothing new", between(THINKS, THINKS, SAYS), before, []],
    ["not if it holds for good", between(THINKS, THINKS), [form("no_thinking")], []],
    ["not if it was never needed", between(THINKS), [], []],
  ])("is a form that was needed before, %s", (_, messages, changes, expected) => {
    expect(guessed(messages, changes)).toEqual(expected);
  });

  const shots = [user([image("1"), image("2"), image("3")]), reply([call("a")]), result("a", [image("4")])];
  const [first, second, , fourth] = attachments(shots);

  test("after an image was refused, the oldest makes room for a new one, or else the new one goes", () => {
    expect(guessed([...shots, HI], [first])).toEqual([[], [second], [fourth]]);
  });

  test("but never the prompt's own", () => {
    expect(guessed([shots[0], SAYS, user([image("4")])], [first])).toEqual([[], [second]]);
  });

  test("no image is guessed at if none is new, or none was refused", () => {
    expect(guessed([shots[0], SAYS, HI], [first])).toEqual([]);
    expect(guessed([...shots, HI], [form("plain_text")])).toEqual([]);
  });

  test("a guess of several changes is probed first, and the form is tried alone before it", () => {
    const messages = [shots[0], THINKS, HI, THINKS, user([image("4")])];
    const both = [form("no_thinking", 3), second];
    expect(guessed(messages, [first, ...before])).toEqual([[], both.slice(0, 1), both, both]);
  });
});
