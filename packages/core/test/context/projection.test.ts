// The table in docs/compaction.md, "What the model sees".
import { contextOf, fitResults, ProjectionCache, ProviderContext, wellFormed } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  call,
  compaction,
  file,
  image,
  MODEL,
  reply,
  result,
  text,
  thinking,
  tokens,
  transcript,
  usage,
  user,
} from "./support.ts";

const HI = user("Hi");
const GO_ON = user([text("(Continue.)")]);
const OTHER = { model: "two" };
const sent = (messages, model = {}) => contextOf(messages, { ...MODEL, ...model }).capture()();
const missing = (id) =>
  result(id, "No result was recorded for this call. It may or may not have run.", { isError: true });

function projected(entries, projectors = {}) {
  const context = new ProviderContext(MODEL, projectors);
  for (const entry of entries) context.addEntry(entry);
  return context;
}

describe("a history is mended", () => {
  test.each([
    [
      "a response at the start",
      [reply("A"), HI],
      [user([text("(The conversation begins.)")]), reply("A"), HI],
    ],
    [
      "responses that nobody answered",
      [HI, reply("A"), reply("B")],
      [HI, reply("A"), GO_ON, reply("B"), GO_ON],
    ],
    [
      "a failed response, which was asked to go on",
      [HI, reply("A"), reply("B", { stopReason: "error" }), HI],
      [HI, reply("A"), GO_ON, HI],
    ],
    ["a call with no result", [HI, reply([call("a")]), HI], [HI, reply([call("a")]), missing("a"), HI]],
    [
      "a result with no call, and a second result",
      [HI, reply([call("a")]), result("x", "0"), result("a", "1"), result("a", "2")],
      [HI, reply([call("a")]), result("a", "1")],
    ],
    [
      "results out of order",
      [HI, reply([call("a"), call("b")]), result("b", "2"), result("a", "1")],
      [HI, reply([call("a"), call("b")]), result("a", "1"), result("b", "2")],
    ],
    [
      "ids that are empty or used",
      [
        HI,
        reply([call("call_k1"), call("call_k1"), call("")]),
        result("call_k1", "1"),
        result("call_k1", "2"),
      ],
      [
        HI,
        reply([call("call_k1"), call("call_k2"), call("call_k3")]),
        result("call_k1", "1"),
        result("call_k2", "2"),
        missing("call_k3"),
      ],
    ],
    [
      "prompts that say nothing",
      [user(" \n"), user([text(" ")]), user([text(""), text("A")])],
      [user([text("A")])],
    ],
    ["a role that no provider knows", [{ role: "system", content: "A" }, HI], [HI]],
    [
      "a lone surrogate",
      [user("\uD83D"), reply([call("a", { "\uD83D": 1 })]), result("a", "\uDE00")],
      [user("\uFFFD"), reply([call("a", { "\uFFFD": 1 })]), result("a", "\uFFFD")],
    ],
  ])("%s", (_, stored, expected) => {
    expect(sent(stored)).toEqual(expected);
  });

  test.each(
    ["stop", "length", "toolUse", "error", "aborted", "deferred", "pending"].map((reason, at) => [
      reason,
      at < 3,
    ]),
  )("a response that ends in %s is shown: %s", (stopReason, isShown) => {
    const response = reply("A", { stopReason });
    expect(sent([HI, response, HI])).toEqual(isShown ? [HI, response, HI] : [HI, HI]);
  });

  const signed = [
    thinking("Hm", { thinkingSignature: "s" }),
    thinking("Hidden", { thinkingSignature: "s", redacted: true }),
    { ...text("A"), textSignature: "s" },
    { ...call("a"), thoughtSignature: "s" },
  ];
  const unsigned = [thinking("Hm"), text("A"), call("a")];
  const onlySigned = thinking("", { thinkingSignature: "s" });

  test.each([
    ["its own signatures", {}, signed, signed],
    ["another model's", OTHER, signed, unsigned],
    ["another provider's", { provider: "other" }, signed, unsigned],
    ["another API's", { api: "other" }, signed, unsigned],
    ["blank blocks", {}, [thinking(""), onlySigned, text(" "), text("A")], [onlySigned, text("A")]],
    ["thinking at its end", {}, [text("A"), thinking("Hm"), thinking("Hm")], [text("A")]],
    ["nothing but thinking", {}, [thinking("Hm")], undefined],
    ["unparsed arguments", {}, [{ ...call("a"), partialArguments: "{" }], [call("a")]],
  ])("a response with %s", (_, more, stored, expected) => {
    expect(sent([HI, reply(stored, more)])[1]).toEqual(expected && reply(expected, more));
  });

  test.each([
    [{}, "a|b", "look", "a|b", "look"],
    [OTHER, "a|b", "look", "call_k0", "look"],
    [OTHER, "a".repeat(40), "n".repeat(64), "a".repeat(40), "n".repeat(64)],
    [OTHER, "a".repeat(41), "n".repeat(65), "call_k0", "n".repeat(64)],
    [{}, "a", "my-files.read all", "a", "my-files_read_all"],
    [{}, "a", "", "a", "unnamed"],
  ])(
    "a call of %j with the id %j and the name %j is sent as %j and %j",
    (more, id, name, sentId, sentName) => {
      expect(sent([HI, reply([call(id, {}, name)], more), result(id, "1", { toolName: name })])).toEqual([
        HI,
        reply([call(sentId, {}, sentName)], more),
        result(sentId, "1", { toolName: sentName }),
      ]);
    },
  );

  const leftOut = (label) =>
    text(`[The file ${label} was left out here, because this model takes no files.]`);

  test.each([
    ["an empty image", image(""), true, text("[An image here was empty.]")],
    ["an empty file", file({ data: "" }), true, text('[The file "a.pdf" (application/pdf) was empty.]')],
    ["a file that the model takes", file(), true, file()],
    ["a file that it does not", file(), false, leftOut('"a.pdf" (application/pdf)')],
    ["one with no name", file({ filename: undefined }), false, leftOut("of type application/pdf")],
    [
      "one whose name would break the line",
      file({ filename: `\n\u2028\u2029${"n".repeat(300)}` }),
      false,
      leftOut(`"\uFFFD\uFFFD\uFFFD${"n".repeat(197)}" (application/pdf)`),
    ],
  ])("a prompt with %s", (_, block, takesFiles, expected) => {
    expect(sent([user([image(), block])], { takesFiles })).toEqual([user([image(), expected])]);
  });

  test.each([
    ["no output", result("a", " "), result("a", "(no output)")],
    ["a blank block", result("a", [text(""), image()]), result("a", [image()])],
    ["an error", result("a", "No", { isError: true }), result("a", "No", { isError: true })],
    [
      "an error and an image",
      result("a", [text("No"), image()], { isError: true }),
      result("a", [text("This call failed.\n"), text("No"), image()]),
    ],
  ])("a result with %s", (_, stored, expected) => {
    expect(sent([HI, reply([call("a")]), stored])[2]).toEqual(expected);
  });

  test("an edited call is shown as it ran, and its result says so", () => {
    const note =
      '[The person who reviewed this call edited its arguments. What follows is its result with {"to":2}]\n';
    const response = (to) => reply([text("Both"), call("a", { to: 1 }), call("b", { to })]);
    expect(sent([HI, response(1), result("a", "1"), result("b", "2", { editedArgs: { to: 2 } })])).toEqual([
      HI,
      response(2),
      result("a", "1"),
      result("b", [text(note), text("2")]),
    ]);
  });

  test("a batch's results get a quarter of the window", () => {
    const long = result("a", tokens(900));
    expect(sent([HI, reply([call("a")]), long], { contextWindow: 800 }).slice(2)).toEqual(
      fitResults([long], 200),
    );
  });

  test("what needs no mending is not copied", () => {
    const messages = [user([text("Hi")]), reply([text("A"), call("a")]), result("a", "1")].map(Object.freeze);
    for (const [at, message] of sent(messages).entries()) expect(message).toBe(messages[at]);
    const data = { list: ["😀", null, 1] };
    expect(wellFormed(data)).toBe(data);
    expect(wellFormed({ list: ["😀", "\uD83D", null, 1] })).toEqual({ list: ["😀", "\uFFFD", null, 1] });
  });
});

describe("entries", () => {
  const summary = (lead) => user([text(`${lead}\n\n<summary>\nNotes\n</summary>`)]);
  const projectors = { moved: ({ data }) => [user(data)], hidden: () => undefined };

  test.each([
    [
      compaction("Notes", [HI]),
      [summary("The earlier part of this conversation was replaced by a summary:"), HI],
    ],
    [compaction("", [HI]), [HI]],
    [
      { type: "branch_summary", summary: "Notes" },
      [summary("Another branch of this conversation was tried and left. In summary:")],
    ],
    [{ type: "custom", customType: "moved", data: "Moved" }, [user("Moved")]],
    [{ type: "custom", customType: "moved", data: "Moved", redactedAt: 1 }, []],
    [{ type: "custom", customType: "hidden" }, []],
    [{ type: "custom", customType: "constructor" }, []],
  ])("%j is shown as its messages", (entry, expected) => {
    expect(projected(transcript(entry), projectors).capture()()).toEqual(expected);
  });

  test("a capture stays as it was, and the next has a result that came since", () => {
    const context = contextOf([HI, reply([call("a")])], MODEL);
    const before = context.capture();
    context.addMessage(result("a", "1"));
    expect(context.capture()()[2]).toEqual(result("a", "1"));
    context.addMessage(HI);
    expect(before()).toEqual([HI, reply([call("a")]), missing("a")]);
    expect(before()).toBe(before());
  });

  const counted = (more = {}) => reply(tokens(10), { usage: usage(490, 10), ...more });
  const prompt = user(tokens(20));
  const redacted = (redactedAt) => ({ type: "message", message: prompt, redactedAt });

  test.each([
    ["its model's report, and what came later", [prompt, counted(), prompt], 520, true],
    [
      "results that came later",
      [prompt, counted({ content: [call("a")] }), result("a", tokens(7))],
      507,
      true,
    ],
    ["no other model's report", [prompt, counted(OTHER)], 30, false],
    ["no failed response's", [prompt, counted({ stopReason: "error" })], 20, false],
    ["no empty one", [prompt, counted({ usage: usage(0, 0) })], 30, false],
    ["no missing one", [prompt, counted({ usage: undefined })], 30, false],
    ["none from a retained tail", [compaction("", [prompt, counted()])], 30, false],
    ["none of content that was redacted since", [redacted(1), counted()], 30, false],
    ["one from after a redaction", [redacted(0), counted()], 500, true],
  ])("the size counts %s", (_, items, size, hasReport) => {
    const context = projected(transcript(...items));
    expect([context.size().tokens, context.hasReport]).toEqual([size, hasReport]);
  });
});

describe("the cache of projections", () => {
  const NONE = {};
  const entries = transcript(HI, reply("A"), user("B"));

  test("goes on from the entries that it has seen", () => {
    const cache = new ProjectionCache();
    const first = cache.project(entries.slice(0, 1), entries.slice(1, 2), MODEL, NONE);
    expect(cache.project(entries, [], { ...MODEL }, NONE)).toBe(first);
    expect(first.capture()()).toEqual([HI, reply("A"), user("B")]);
  });

  test.each([
    ["branch", transcript(HI, reply("A"), user("C")), {}, NONE],
    ["set of projectors", entries, {}, {}],
    ["api", entries, { api: "other" }, NONE],
    ["provider", entries, { provider: "other" }, NONE],
    ["model", entries, { id: "two" }, NONE],
    ["window", entries, { contextWindow: 9000 }, NONE],
    ["way with files", entries, { takesFiles: true }, NONE],
  ])("begins again for another %s", (_, next, model, projectors) => {
    const cache = new ProjectionCache();
    const first = cache.project(entries, [], MODEL, NONE);
    const second = cache.project(next, [], { ...MODEL, ...model }, projectors);
    expect(second).not.toBe(first);
    expect(second.capture()()).toEqual(next.map(({ message }) => message));
  });

  test("holds the two models that were used last", () => {
    const cache = new ProjectionCache();
    const contexts = [..."abbaacb"].map((id) => cache.project(entries, [], { ...MODEL, id }, NONE));
    expect(contexts.map((context) => contexts.indexOf(context))).toEqual([0, 1, 1, 0, 0, 5, 6]);
  });
});
