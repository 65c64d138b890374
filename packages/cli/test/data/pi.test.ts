import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { lines } from "../../../keelson/test/support.ts";
import { assistant, everything, message, piFile, result, user } from "./pi-files.ts";
import { workspace } from "./support.ts";

const containing = (text) => expect.stringContaining(text);

async function imported(content, store = "store.db", w = workspace({ inProcess: true })) {
  w.write("pi.jsonl", content);
  return { w, report: JSON.parse(await w.ok("import", "pi.jsonl", "--store", store, "--json")) };
}

test.each([
  [1, "store.db"],
  [2, "jsonl:store"],
  [3, "store.db"],
])(
  "a version %i file goes into %s with all that it holds, and the session goes on",
  async (version, store) => {
    const content = piFile(version, everything(version));
    const { w, report } = await imported(content, store, workspace());
    expect(report).toEqual({
      id: "pi",
      entries: 21,
      messages: 9,
      notes: [expect.stringMatching(/future.*line 18/)],
    });
    expect(w.read("pi.jsonl")).toBe(content);
    await w.ok("check", "--store", store);

    await w.agent(store, "pi", {}, async (harness) => {
      expect(await harness.getModel()).toEqual({ provider: "scripted", modelId: "model" });
      expect(await harness.getThinkingLevel()).toBe("off");
      expect(await harness.getSessionName()).toBe("New name");
      expect(await harness.getUsage()).toMatchObject(
        Array(3).fill({ usage: { totalTokens: 15, cost: { total: 0.5 } } }),
      );
      const dataOf = async (customType) =>
        (await harness.findEntries({ customType })).map(({ data }) => data);
      expect(await dataOf("pi.from_the_future")).toMatchObject([{ payload: [1] }]);
      expect(await dataOf("pi.custom_message")).toMatchObject([{ details: { n: 1 } }]);
      expect(await dataOf("state")).toEqual([{ hidden: "SECRET" }]);
    });
    expect(lines(await w.nextRequest(store, "pi"))).toEqual([
      containing("The story so far"),
      "user: Kept é\u2028",
      "assistant: Reading",
      "toolResult: One",
      containing("toolResult: No result was recorded"),
      "user: Hint",
      "user: I ran a shell command.\n$ make\nFailed\n[It exited with code 2.]",
      "user: To do",
      "user: Next",
    ]);
  },
);

test("a tree keeps its branches, labels and summaries, and its last record is the tip", async () => {
  const { w } = await imported(
    piFile(3, [
      user("Root"),
      assistant("Left behind"),
      { type: "label", targetId: "r1", label: "cleared" },
      { type: "label", targetId: "r2", label: "first" },
      { type: "branch_summary", summary: "Tried that", fromId: "r2", parentId: "r1" },
      { type: "label", targetId: "r1", label: "" },
      { type: "label", targetId: "r2", label: "last" },
      { type: "branch_summary", summary: "From nowhere", fromId: "root" },
    ]),
  );
  await w.agent("store.db", "pi", {}, async (harness, { session }) => {
    const [root, left, , , summary, , , last] = await session.scanEntries();
    expect([summary, last]).toMatchObject([{ parentId: root.id, fromId: left.id }, { fromId: null }]);
    expect([await harness.getLabel(root.id), await harness.getLabel(left.id)]).toEqual([undefined, "last"]);
  });
  const seen = ["user: Root", containing("Tried that"), containing("From nowhere"), "user: Next"];
  expect(lines(await w.nextRequest("store.db", "pi"))).toEqual(seen);
});

test("each compaction retains its own tail, however the tails overlap", async () => {
  const compaction = (fields) => ({ type: "compaction", summary: "S", tokensBefore: 1, ...fields });
  const { w, report } = await imported(
    piFile(2, [
      user("A"),
      user("B"),
      compaction({ firstKeptEntryId: "r2" }),
      user("C"),
      compaction({ firstKeptEntryId: "r1" }),
      compaction({ firstKeptEntryId: "r2", parentId: "r2" }),
      compaction({ firstKeptEntryId: "r4" }),
      compaction({ retainedTail: [user("D").message, message({ role: "custom", content: "E" }).message] }),
    ]),
  );
  const tails = (await w.records("store.db", "pi")).flatMap(({ entry }) =>
    entry?.retainedTail ? entry.retainedTail.map(({ content }) => content).join("") : [],
  );
  expect(tails).toEqual(["B", "ABC", "B", "", "DE"]);
  expect(report.notes).toEqual([expect.stringMatching(/not on its branch.*line 8/)]);
});

test("a file with a BOM, CRLF, blank lines and a last line torn inside a character imports, and says so", async () => {
  const clean = piFile(1, everything(1).slice(0, 7));
  const saved = Buffer.from(`\ufeff${clean.replaceAll("\n", "\r\n\r\n")}{"type":"message","text":"é`);
  const { w, report } = await imported(saved.subarray(0, -1));
  expect(report.notes).toEqual([expect.stringMatching(/torn.*line 17/)]);
  expect(lines(await w.nextRequest("store.db", "pi"))[1]).toBe("user: Kept é\u2028");
});

test.each([
  [
    "a broken line in the middle",
    piFile(1, [user("A"), user("B")]).replace('"A"', '"A'),
    "line 2: It is not whole",
  ],
  ["another encoding", Buffer.from(piFile(1, [user("é"), user("B")]), "latin1"), "line 2: It is not UTF-8"],
  ["a missing parent", piFile(2, [{ ...user("A"), parentId: "r1" }]), 'line 2: Its parent "r1"'],
  ["a repeated id", piFile(2, [user("A"), { ...user("B"), id: "r1" }]), 'line 3: The id "r1" is used twice'],
  ["a malformed message", piFile(3, [result(7, "A")]), "line 2: The message is malformed (toolCallId"],
  ["a cost that is no number", piFile(1, [assistant("A")]).replace("0.5", '"n/a"'), "(usage.cost.total"],
  ["two sessions", piFile(1, []).repeat(2), "line 2: A second session"],
  ["a newer version", piFile(4, []), "version 4"],
  ["no header", '{"name":"package"}\n', "line 1: It is not a header"],
  ["nothing", "\n", "is empty"],
])("a file with %s is refused, and no store is made", async (_, content, reason) => {
  const w = workspace({ inProcess: true });
  w.write("pi.jsonl", content);
  expect(await w.refused("import", "pi.jsonl", "--store", "store.db")).toContain(reason);
  expect(existsSync(w.path("store.db"))).toBe(false);
});

const [HEADER, QUESTION, ANSWER, MORE, LAST] = piFile(1, [
  user('One }{"type":" \\'),
  assistant("Two é"),
  user("Three"),
  assistant("Four"),
]).split("\n");
const WHOLE = ['user: One }{"type":" \\', "assistant: Two é", "user: Three", "assistant: Four", "user: Next"];

test.each([
  ["in the middle", `${HEADER}\n${QUESTION}${ANSWER}\n${MORE}\n${LAST}\n`],
  ["on the last line", `${HEADER}\n${QUESTION}\n${ANSWER}\n${MORE}${LAST}\n`],
  ["on a last line with no newline", `${HEADER}\n${QUESTION}\n${ANSWER}\n${MORE}${LAST}`],
  ["after the header", `${HEADER}${QUESTION} ${ANSWER}\n${MORE}\n${LAST}\n`],
])("two whole records on one line %s are both read", async (_, content) => {
  const { w, report } = await imported(content);
  expect(report.notes).toEqual([]);
  expect(lines(await w.nextRequest("store.db", "pi"))).toEqual(WHOLE);
});

test.each([
  ["inside a character", Buffer.from(ANSWER).subarray(0, Buffer.from(ANSWER).indexOf("é") + 1)],
  ["after a block", ANSWER.slice(0, ANSWER.indexOf("}]") + 1)],
  ["after data that looks like a record", `{"type":"custom","data":[${MORE},`],
])("a record that follows one torn %s is read, and the tear is noted", async (_, torn) => {
  const parts = [`${HEADER}\n${QUESTION}\n`, torn, `${ANSWER}\n${MORE}\n`, torn, LAST, torn];
  const { w, report } = await imported(Buffer.concat(parts.map((part) => Buffer.from(part))));
  expect(report.notes).toEqual([
    expect.stringMatching(/torn record.*line 3 and 1 more/),
    expect.stringMatching(/last record is torn.*line 5/),
  ]);
  expect(lines(await w.nextRequest("store.db", "pi"))).toEqual(WHOLE);
});

test("a stray character after the last record does not cost that record", async () => {
  const { w } = await imported(`${[HEADER, QUESTION, ANSWER, MORE, LAST].join("\n")},\n`);
  expect(lines(await w.nextRequest("store.db", "pi"))).toEqual(WHOLE);
});

test("fields that an entry has no room for are kept beside it", async () => {
  const details = { readFiles: ["a.ts"] };
  const { w, report } = await imported(
    piFile(3, [
      user("A"),
      assistant("Reading", ["c1"]),
      { ...result("c1", "One"), details },
      { type: "compaction", summary: "So far", firstKeptEntryId: "r2", details },
      { type: "branch_summary", summary: "Tried", fromId: "gone", details },
    ]),
  );
  const kept = (await w.records("store.db", "pi")).flatMap(({ entry }) =>
    entry?.type === "custom" ? entry : [],
  );
  expect(kept).toMatchObject(
    ["pi.message", "pi.compaction", "pi.branch_summary"].map((customType) => ({
      customType,
      data: { details },
    })),
  );
  expect(report.notes).toEqual([expect.stringMatching(/fromId.*line 6/)]);
  await w.ok("check", "--store", "store.db");
  expect(lines(await w.nextRequest("store.db", "pi"))).toEqual([
    containing("So far"),
    "assistant: Reading",
    "toolResult: One",
    containing("Tried"),
    "user: Next",
  ]);
});
