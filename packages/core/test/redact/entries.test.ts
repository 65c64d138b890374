import { attachmentsOf, REDACTED, textsOf, withoutMedia } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { compaction, custom, prompt, response, result, text, toolCall, usage } from "../records.ts";
import { byId, erasedPrompt, erasedResponse, erasedResult, NOTE, NOW, redact } from "./redactions.ts";

const IMAGE = { type: "image", mimeType: "image/png", data: "c2VjcmV0" };
const FORM = { model: "p/m", kind: "plain_text", from: 0 };
const DECISION = { decision: "approved", by: "ada", decidedAt: 1 };
const branchSummary = (id, fromId, fields) => ({
  id,
  timestamp: 5,
  type: "branch_summary",
  summary: id,
  fromId,
  ...fields,
});

describe("a redacted entry keeps its place, and loses all that it says", () => {
  const facts = { actor: "ada", startedAt: 1, recovered: true };
  const origin = { usage: usage(5, 1), stopReason: "deferred", deferred: { id: "handle" } };
  const signed = [
    { type: "thinking", thinking: "Secret", thinkingSignature: "Secret" },
    text("Secret"),
    { ...toolCall("c", { card: "Secret" }), namespace: "bank", thoughtSignature: "Secret" },
  ];

  test.each([
    [
      "a message",
      prompt("x", 2, "", {
        actor: "ada",
        metadata: { a: 1 },
        clientData: { a: 1 },
        imported: "Secret",
        message: { content: [text("Secret"), IMAGE] },
      }),
      erasedPrompt("x", 2, { actor: "ada" }),
    ],
    [
      "a response",
      response("x", 2, signed, {
        ...facts,
        adapted: [FORM],
        message: { ...origin, responseId: "Secret", errorMessage: "Secret" },
      }),
      response("x", 2, [NOTE, { ...toolCall("c"), namespace: "bank" }], {
        ...facts,
        adapted: [FORM],
        redactedAt: NOW,
        message: { ...origin, api: "redacted", errorMessage: REDACTED },
      }),
    ],
    ["a response that did not fail", response("x", 2), erasedResponse("x", 2)],
    [
      "a result",
      result("x", 2, "Secret", {
        ...facts,
        args: { card: "Secret" },
        causes: ["Secret"],
        external: { by: "bob" },
        approval: { ...DECISION, reason: "Secret", args: { card: "Secret" } },
        message: { isError: true, details: { lane: "Secret" }, editedArgs: { card: "Secret" } },
      }),
      erasedResult("x", 2, {
        ...facts,
        external: { by: "bob" },
        approval: DECISION,
        message: { isError: true },
      }),
    ],
    [
      "a compaction",
      compaction("x", 2, [prompt("first", 1)], { adapted: [FORM] }),
      compaction("x", 2, [prompt("first", 1)], { adapted: [FORM], summary: REDACTED, redactedAt: NOW }),
    ],
    [
      "a branch summary",
      branchSummary("x", "first"),
      branchSummary("x", "first", { summary: REDACTED, redactedAt: NOW }),
    ],
    ["an application's entry", custom("x", 2), custom("x", 2, { data: undefined, redactedAt: NOW })],
  ])("%s", async (_, before, after) => {
    const { entries, entryIds } = await redact([prompt("first", 1), before, prompt("last", 3)], "x");
    expect({ entries, entryIds }).toEqual({ entries: { x: after }, entryIds: ["x"] });
  });
});

test("the arguments that a hook or an approver gave go with the response that made the call", async () => {
  const card = { card: "Secret" };
  const given = {
    args: card,
    parsedHash: "hash",
    approval: { ...DECISION, reason: "Fine", args: card },
    message: { editedArgs: card },
  };
  const [first, second, later] = [
    result("a", 2, "Paid", given),
    result("b", 3, "Paid", { args: card }),
    result("c", 5, "Paid", given),
  ];
  const records = [
    response("x", 1, [toolCall("a", card), toolCall("b", card)]),
    first,
    second,
    response("y", 4),
    later,
  ];
  expect((await redact([...records, compaction("summary", 6, [first, later])], "x")).entries).toEqual(
    byId(
      erasedResponse("x", 1, toolCall("a"), toolCall("b")),
      result("a", 2, "Paid", { approval: { ...DECISION, reason: "Fine" } }),
      result("b", 3, "Paid"),
      compaction("summary", 6, [result("a", 2, "Paid"), later]),
    ),
  );
});

test("the hashes in the record of a refusal go, if they are of what is erased", async () => {
  const [secret, other] = [
    prompt("x", 1, "", { message: { content: [text("Secret"), IMAGE] } }),
    prompt("other", 2),
  ];
  const omissions = ({ message }) => [
    ...textsOf("p/m", [message], []).map(({ omission }) => omission),
    ...attachmentsOf("p/m", [message], []),
  ];
  const left = [FORM, ...omissions(other)];
  const adapted = [...omissions(secret), ...left];
  const refused = (changes) => [
    response("y", 3, [], { adapted: changes }),
    compaction("z", 4, [], { adapted: changes }),
  ];
  const { entries } = await redact(
    [secret, other, ...refused(adapted), response("imported", 5, [], { adapted: "malformed" })],
    "x",
  );
  expect(entries).toEqual(byId(erasedPrompt("x", 1), ...refused(left)));
});

describe("summaries", () => {
  test("that came later are named, oldest first, on the entry's branch or of it", async () => {
    const records = [
      ...[
        compaction("before", 1),
        prompt("x", 2),
        prompt("tip", 3),
        compaction("empty", 4, [], { summary: "" }),
      ],
      ...[compaction("erased", 4, [], { summary: REDACTED, redactedAt: 4 }), compaction("after", 5)],
      ...[branchSummary("of-it", "tip", { parentId: "before" }), compaction("after-that", 6)],
      ...[branchSummary("of-another", "before", { parentId: null }), branchSummary("of-nothing", null)],
    ];
    expect((await redact(records, "x")).summaries).toEqual(["after", "of-it", "after-that"]);
  });

  test("that repeat a redacted one go with it", async () => {
    const reminder =
      '\n\nBackground subagents that were still at work when this summary was made:\n- helper (id a), with the task "Look"';
    const records = [
      compaction("x", 1, [], { summary: `Secret${reminder}` }),
      compaction("again", 2, [], { summary: "Secret" }),
      compaction("new", 3),
    ];
    const { entries, summaries } = await redact(records, "x");
    const erased = { summary: REDACTED, redactedAt: NOW };
    expect(entries).toEqual(byId(compaction("x", 1, [], erased), compaction("again", 2, [], erased)));
    expect(summaries).toEqual(["new"]);
  });

  test("that are empty repeat nothing", async () => {
    const { entries } = await redact(
      ["x", "other"].map((id) => compaction(id, 1, [], { summary: "" })),
      "x",
    );
    expect(Object.keys(entries)).toEqual(["x"]);
  });
});

describe("a compaction's retained tail", () => {
  test("loses the copy of a message, with or without its image, and keeps what only looks like one", async () => {
    const content = [text("Secret"), IMAGE];
    const secret = result("x", 1, "", { message: { content } });
    const alike = [
      result("x", 2, "", { message: { content } }),
      result("y", 1, "", { message: { content } }),
      prompt("x", 1, "", { message: { content } }),
      result("x", 1),
    ];
    const records = [
      secret,
      compaction("one", 3, [...alike, secret]),
      compaction("two", 4, [withoutMedia(secret.message)]),
    ];
    const erased = erasedResult("x", 1);
    expect((await redact(records, "x")).entries).toEqual(
      byId(erased, compaction("one", 3, [...alike, erased]), compaction("two", 4, [erased])),
    );
  });

  // The tails below are named by their entries, of which those in capitals are the application's own.
  const history = [
    ...[custom("A", 1), prompt("b", 2), custom("C", 3), prompt("d", 4), custom("E", 5)],
    ...[
      response("failed", 6, [], { message: { stopReason: "error" } }),
      custom("F", 7),
      response("g", 8),
      custom("H", 9),
    ],
  ];
  const project = ({ id, timestamp }) => [prompt(id, timestamp).message];
  const PROJECTORS = {
    no: {},
    working: { note: project },
    failing: { note: () => expect.unreachable("It fails") },
  };

  test.each([
    ["A", "AbCdEFgH", "no", "-bCdEFgH"],
    ["C", "AbCdEFgH", "no", "Ab-dEFgH"],
    ["H", "AbCdEFgH", "no", "AbCdEFg-"],
    ["E", "AbCdEFgH", "no", "AbCd--gH"],
    ["F", "AbCdEFgH", "failing", "AbCd--gH"],
    ["E", "AbCdEFgH", "working", "AbCd-FgH"],
    ["F", "AbCdEFgH", "working", "AbCdE-gH"],
    ["E", "EFgH", "working", "-FgH"],
    ["C", "EFgH", "no", "EFgH"],
    ["F", "gH", "no", "gH"],
    ["elsewhere", "AbCdEFgH", "no", "AbCdEFgH"],
  ])(
    "loses what was projected of %s: %s with %s projectors becomes %s",
    async (id, ids, projectors, expected) => {
      const tail = [...ids]
        .map((each) => history.find((entry) => entry.id === each))
        .flatMap((entry) => entry.message ?? project(entry));
      const records = [
        ...[custom("elsewhere", 0), { ...history[0], parentId: null }, ...history.slice(1)],
        ...[
          compaction("one", 10, tail),
          compaction("two", 11, tail),
          compaction("root", 12, [], { parentId: null }),
        ],
      ];
      const { entries } = await redact(records, id, PROJECTORS[projectors]);
      const shown = (changed) =>
        (changed?.retainedTail ?? tail).map(({ content }) => content[0].text.replace(REDACTED, "-")).join("");
      expect([shown(entries.one), shown(entries.two)]).toEqual([expected, expected]);
    },
  );
});
