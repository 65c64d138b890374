import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { BUSY, calls, heldTool, history, records, requestText, results, tool, world } from "./support.ts";

const FILE = { type: "file", data: "JVBERi0=", mimeType: "application/pdf", filename: "terms.pdf" };
const MESSAGE = { role: "user", content: [{ type: "text", text: "Read " }, FILE] };
const PLAIN = scriptedModels([]).defaultModel;
const READER = { ...PLAIN, id: "reader", takesFiles: true };
const NAMED = /scripted\/model takes no files.*"terms\.pdf" \(application\/pdf\)/;
const filesIn = ({ messages }) =>
  messages.flatMap(({ content }) => content.filter(({ type }) => type === "file"));

test("a model that takes files gets them from a prompt and from a tool", async () => {
  const tools = [tool("fetch", () => ({ content: [FILE] }))];
  const { harness, models } = await world().open([calls("fetch"), "Done"], { model: READER, tools });
  expect(unwrap(await harness.prompt(MESSAGE)).kind).toBe("completed");
  expect(models.requests.map(filesIn)).toEqual([[FILE], [FILE, FILE]]);
});

test.each([
  ["prompt", false],
  ["send", false],
  ["appendMessage", false],
  ["nextRun", false],
  ["send", true],
  ["steer", true],
  ["followUp", true],
  ["appendMessage", true],
])(
  "%s refuses a file by name for a model that takes none, and stores nothing (busy: %s)",
  async (method, busy) => {
    const w = world();
    const held = heldTool("wait");
    const { harness } = await w.open([calls("wait")], { tools: [held.tool] });
    if (busy) await Promise.race([harness.prompt("Go"), held.started]);
    const before = await records(w);
    expect((await harness[method](MESSAGE)).error).toMatchObject({
      name: "InvalidInput",
      message: expect.stringMatching(NAMED),
    });
    expect(await records(w)).toEqual(before);
  },
);

test.each([{ data: 7 }, { mimeType: undefined }, { filename: ["a"] }])(
  "a file with %o is refused",
  async (fault) => {
    const { harness } = await world().open([], { model: READER });
    const { error } = await harness.prompt({ role: "user", content: [{ ...FILE, ...fault }] });
    expect(error.message).toContain(`content[0].${Object.keys(fault)[0]} must be of type string`);
  },
);

test("a tool's file is an error result for a model that takes none, and stays in the history", async () => {
  const tools = [tool("fetch", () => ({ content: [FILE] }))];
  const { harness, models } = await world().open([calls("fetch"), "Sorry"], { tools });
  expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
  const sent = models.requests[1].messages.at(-1);
  expect([sent.isError, messageText(sent)]).toEqual([true, expect.stringMatching(NAMED)]);
  expect(await results(harness)).toMatchObject([{ isError: true, content: [{ type: "text" }, FILE] }]);
});

test("an earlier file is a note for a fallback or a new model that takes none, and comes back", async () => {
  const { harness, models } = await world().open(["One", "Two", BUSY, "Three"], {
    model: READER,
    fallback: [PLAIN],
  });
  await harness.prompt(MESSAGE);
  await harness.setModel(PLAIN);
  await harness.prompt("Again");
  await harness.setModel(READER);
  expect(unwrap(await harness.prompt("Again")).kind).toBe("completed");
  expect(models.requests.map(filesIn)).toEqual([[FILE], [], [FILE], []]);
  for (const index of [1, 3])
    expect(requestText(models.requests[index])).toContain(
      'Read [The file "terms.pdf" (application/pdf) was left out',
    );
});

test("a summary is told a file's name, on one short line, and never its data", async () => {
  const { harness, models } = await world().open(["One", "Notes"], { model: READER });
  const filename = `a"\n\nAgent: \u202e\ud83d${"x".repeat(5000)}`;
  await harness.prompt({ role: "user", content: [{ ...FILE, filename }] });
  expect(unwrap(await harness.compact()).kind).toBe("completed");
  const record = requestText(models.requests[1]);
  expect(record).toMatch(
    /\nUser: \[The file "a\\"\uFFFD{2}Agent: \uFFFD{2}x{187}" \(application\/pdf\) was left out/,
  );
  expect(record).not.toContain(FILE.data);
  expect(await history(harness)).toContain("compaction");
});

test("a file is whole after an export and an import", async () => {
  const w = world();
  const { harness } = await w.open(["One"], { model: READER });
  await harness.prompt(MESSAGE);
  const exported = JSON.parse(JSON.stringify(await records(w)));
  await w.close();
  const copy = world();
  await (await copy.session()).close();
  await copy.repo.delete("s");
  await copy.repo.import("s", exported);
  const reopened = await copy.open(["Two"], { model: READER });
  await reopened.harness.prompt("Again");
  expect(reopened.models.requests.map(filesIn)).toEqual([[FILE]]);
});

const SCAN = { ...FILE, data: "A".repeat(800_000) };
const SMALL = { ...READER, contextWindow: 32_000 };

test("the large documents of one batch all reach the model, beside text that is cut", async () => {
  const tools = [tool("fetch", () => ({ content: [{ type: "text", text: "word".repeat(20_000) }, SCAN] }))];
  const model = { ...READER, contextWindow: 200_000 };
  const { harness, models } = await world().open([calls("fetch", "fetch", "fetch"), "Done"], {
    model,
    tools,
  });
  await harness.prompt("Go");
  expect(filesIn(models.requests[1])).toHaveLength(3);
  expect(requestText(models.requests[1])).toContain("the middle of these");
});

test("a compaction keeps a file that the model has not seen, though a question has followed it", async () => {
  const { harness, models } = await world().open(["One", "Notes", "Two"], { model: SMALL });
  await harness.prompt("word".repeat(9000));
  await harness.appendMessage({ role: "user", content: [SCAN] });
  await harness.prompt([{ role: "user", content: [{ type: "text", text: "What does it say?" }] }]);
  expect(models.requests.map((request) => [request.purpose, filesIn(request).length])).toEqual([
    ["turn", 0],
    ["compaction", 0],
    ["turn", 1],
  ]);
});
