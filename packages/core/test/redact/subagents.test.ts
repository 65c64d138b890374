import { addresses, describeSubagent, REDACTED, textsOf } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import {
  among,
  call,
  compaction,
  delegation,
  ended,
  lane,
  mark,
  open,
  operation,
  pinned,
  prompt,
  response,
  result,
  set,
  text,
  toolCall,
} from "../records.ts";
import {
  admitted,
  byId,
  erasedPrompt,
  erasedResponse,
  erasedResult,
  IDLE,
  queued,
  redact,
  report,
} from "./redactions.ts";

const LINK = { lane: "helper/a" };
const ask = response("ask", 2, [
  { type: "thinking", thinking: "Secret" },
  { ...text("One moment"), textSignature: "Secret" },
  toolCall("a", { task: "Secret" }, "helper"),
  toolCall("b", { sum: 5 }),
]);
const work = [prompt("task", 3, "Secret", { parentId: null }), response("step", 4), response("answer", 5)];
const returned = result("a", 6, "Answer", {
  parentId: "ask",
  message: { details: { ...LINK, more: "Answer" } },
});

/** `main` calls the subagent `a`, whose lane these records describe, and then goes on. */
const family = (child, ...rest) => [
  prompt("first", 1),
  ask,
  ...work,
  ...child,
  returned,
  result("b", 7),
  ...rest,
];
const FOREGROUND = [pinned("helper/a"), ended("a")];
const BACKGROUND = [pinned("helper/a"), ended("a", { reportsTo: "main" })];

describe("a subagent's task", () => {
  test.each([
    ["has ended", FOREGROUND],
    ["was copied by a fork", [lane("helper/a", { pins: { profile: "helper" } })]],
  ])(
    "takes its call's arguments with it, and the reasoning beside them, if the subagent %s",
    async (_, child) => {
      const { entries, entryIds } = await redact(family(child), "task");
      const trimmed = [text("One moment"), toolCall("a", {}, "helper"), toolCall("b", { sum: 5 })];
      expect(entries).toEqual(
        byId(response("ask", 2, trimmed, { message: { api: "redacted" } }), erasedPrompt("task", 3)),
      );
      expect(entryIds).toEqual(["task"]);
    },
  );

  test("takes only its own hash from the record of a refusal", async () => {
    const [, ofTask, ofSum] = textsOf("p/m", [ask.message], []).map(({ omission }) => omission);
    const refused = response("later", 8, [], { adapted: [ofTask, ofSum] });
    const { entries } = await redact(family(FOREGROUND, refused), "task");
    expect(entries.later.adapted).toEqual([ofSum]);
  });

  test("goes with the response that made the call, also from its link", async () => {
    const others = [delegation("b", { taskId: "first" }), delegation("c", { taskId: undefined })];
    const { entries, entryIds, values } = await redact(family(FOREGROUND, delegation("a"), ...others), "ask");
    expect(entryIds).toEqual(["ask", "task"]);
    expect(entries).toEqual(
      byId(erasedResponse("ask", 2, toolCall("a", {}, "helper"), toolCall("b")), erasedPrompt("task", 3)),
    );
    expect(values).toEqual({ "subagent/a": delegation("a", { task: REDACTED }).value });
  });

  test("is not looked for on a lane that is not named after its profile", async () => {
    const lanes = [lane("reader/a", { pins: { profile: "helper" } }), lane("undefined/a")];
    expect((await redact(family([...lanes, ended("a")]), "ask")).entryIds).toEqual(["ask"]);
  });

  test("is no longer quoted by reports, lists and summaries, and what others have said stays", async () => {
    const quote = (task) =>
      `${describeSubagent({ name: "helper", id: "a", task })} and ${describeSubagent({ name: "helper", id: "c", task: "Secret" })}`;
    const image = { type: "image", mimeType: "image/png", data: "" };
    const quoting = (task) => [
      report("report", 8, quote(task)),
      result("list", 9, "", { message: { toolName: "list_subagents", content: [text(quote(task)), image] } }),
      compaction("summary", 10, [report("report", 8, quote(task))], { summary: quote(task) }),
    ];
    const others = [prompt, result].map((build) => build(build.name, 11, quote("Secret")));
    const waiting = [
      queued(report("late", 12, quote("Secret"))),
      queued(prompt("person", 12, quote("Secret"))),
    ];
    const plain = prompt("plain", 13, "", { message: { content: "Hello", subagent: LINK } });
    const { entries, values } = await redact(
      family(BACKGROUND, ...quoting("Secret"), ...others, ...waiting, plain),
      "task",
    );
    expect(entries).toEqual({
      ask: expect.anything(),
      ...byId(erasedPrompt("task", 3), ...quoting(REDACTED)),
    });
    expect(values).toEqual({ 'inbox/"main"/late': queued(report("late", 12, quote(REDACTED))).value });
  });

  test("takes the names of its call's waits with it, though they came before it", async () => {
    const waits = (invocationId, name) => ({ invocationId, waits: [{ kind: "sleep", name }] });
    const marks = ["a", "b"].map((id) => mark("waits", 1, waits(id, "Secret")));
    const { values } = await redact([...marks, ...family(FOREGROUND)], "task");
    expect(Object.values(values)).toEqual([{ kind: "waits", at: 1, ...waits("a", REDACTED) }]);
  });
});

describe("a subagent's answer", () => {
  test.each(["answer", "a"])(
    "goes from both lanes when %s is redacted, and the link between them stays",
    async (id) => {
      const { entries, entryIds } = await redact(family(FOREGROUND), id);
      expect(entries).toEqual(
        byId(erasedResponse("answer", 5), erasedResult("a", 6, { message: { details: LINK } })),
      );
      expect(entryIds).toEqual(id === "a" ? ["a", "answer"] : ["answer", "a"]);
    },
  );

  test("is not an earlier response of its lane", async () => {
    expect((await redact(family(FOREGROUND), "step")).entryIds).toEqual(["step"]);
  });

  test("is only its call's result, if it made no response", async () => {
    const child = [pinned("helper/a"), ended("a", { tipId: "task" })];
    expect((await redact(family(child), "a")).entryIds).toEqual(["a"]);
  });

  test("includes the results that closed its run, and through them its own subagent's answer", async () => {
    const grandchild = [
      prompt("deep-task", 5, "", { parentId: null }),
      response("deep", 5),
      pinned("helper/c"),
      ended("c"),
    ];
    const child = [...grandchild, result("c", 5, "", { parentId: "answer" }), ...FOREGROUND];
    const { entryIds } = await redact(family(child), "deep");
    expect(entryIds.toSorted()).toEqual(["a", "answer", "c", "deep", "deep-task"]);
  });

  const waited = (id, toolName, details) => result(id, 9, "Answer", { message: { toolName, details } });
  const told = [
    ...[report("report", 8, "Answer"), report("other-report", 8, "Answer", "helper/c")],
    ...[
      waited("wait", "wait_for_subagent", LINK),
      waited("failed-wait", "wait_for_subagent"),
      waited("stop", "stop_subagent", LINK),
    ],
    ...[queued(report("late", 9, "Answer")), queued(report("other-late", 9, "Answer", "helper/c"))],
    ...[queued(result("written", 9)), set(addresses.inboxItem("main", "note"), { body: { type: "custom" } })],
  ];

  test.each([
    ["has ended", BACKGROUND],
    [
      "is open",
      [open({}, { id: "a", background: { lane: "main" } }, "helper/a", { pins: { profile: "helper" } })],
    ],
  ])(
    "goes from its reports and from the waits for it, and the receipt stays, if it is in the background and %s",
    async (_, child) => {
      const { entries, values } = await redact(family(child, ...told), "report");
      expect(entries).toEqual(
        byId(
          erasedResponse("answer", 5),
          report("report", 8, REDACTED, "helper/a", { redactedAt: 999 }),
          erasedResult("wait", 9, { message: { toolName: "wait_for_subagent", details: LINK } }),
        ),
      );
      expect(values).toEqual({ 'inbox/"main"/late': queued(report("late", 9, REDACTED)).value });
    },
  );

  test("takes the fingerprint of a run that its report began, and that then waited for it", async () => {
    const woken = [admitted("woken"), ...told, ended("woken")];
    const { values } = await redact(family(BACKGROUND, ...woken), "answer");
    expect(values["admission/woken"]).toEqual({ fingerprint: REDACTED });
  });

  test("touches a lane whose inbox holds its report", async () => {
    const { touches } = await redact(family(BACKGROUND, admitted("run"), ...told), "answer");
    const holding = (...ids) =>
      touches({ ...IDLE, name: "main", inbox: ids.map((entryId) => ({ entryId })) });
    expect([holding("other-late", "late"), holding("other-late")]).toEqual([true, false]);
  });
});

test.each([
  ["task", "a", "helper", true],
  ["answer", "a", "helper", true],
  ["answer", "w", "wait_for_subagent", true],
  ["task", "w", "wait_for_subagent", false],
  ["answer", "b", "pay", false],
])(
  "an open call may hold a copy of the %s if it is %s, of %s: %s",
  async (id, invocationId, toolName, expected) => {
    const { touches } = await redact(family(FOREGROUND), id);
    const state = among(call("unrelated", "planned"), call(invocationId, "effect_pending", { toolName }));
    expect(touches({ ...IDLE, operation: operation(state) })).toBe(expected);
  },
);
