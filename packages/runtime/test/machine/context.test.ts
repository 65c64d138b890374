import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  BUSY,
  calls,
  expectUsable,
  history,
  lines,
  NO_BACKOFF,
  requestText,
  tool,
  world,
} from "./support.ts";

const entryProjectors = { note: ({ data }) => [`Note: ${data}`] };
const fail = () => {
  throw new Error("Broke");
};

describe.each(BACKENDS)("the model's context on %s", (backend) => {
  test("only grows at its end, and is byte for byte the same after a restart", async () => {
    const w = world(backend);
    const twins = { toolCalls: ["long", "odd"].map((name) => ({ name, id: "same" })) };
    const script = [
      { thinking: "Hmm", thinkingSignature: "sig", ...twins },
      { text: "Half", ...BUSY },
      { toolCalls: [{ name: "odd", id: "same", args: '{"a":' }] },
      { text: "One \udc00" },
      twins,
      { error: { message: "No" } },
      "Two",
    ];
    const options = {
      entryProjectors,
      retry: NO_BACKOFF,
      tools: [
        tool("long", () => "😀".repeat(150_000)),
        tool("odd", () => ({ content: "", details: { z: 1, 2: 2 } })),
      ],
    };
    const { harness, models } = await w.open(script, options);
    await harness.prompt("Go \ud800");
    await harness.appendCustomEntry("note", "Mind this");
    await harness.prompt("More");
    const { tipId } = unwrap(await harness.nextRun("Last").then(() => harness.continue()));
    const sent = models.requests.map(({ messages }) => messages.map((message) => JSON.stringify(message)));
    expect(sent).toHaveLength(script.length);
    for (const [index, earlier] of sent.slice(0, -1).entries()) {
      expect(sent[index + 1].slice(0, earlier.length)).toEqual(earlier);
    }

    await w.clock.advance(60_000);
    const reopened = await w.open(["Again"], options);
    const { parentId } = await reopened.session.getEntry(tipId);
    expect(unwrap(await reopened.harness.continue({ at: parentId })).kind).toBe("completed");
    expect(reopened.models.requests[0].messages.map((message) => JSON.stringify(message))).toEqual(
      sent.at(-1),
    );
  });

  test("is mended when the application appends calls and results that do not pair up", async () => {
    const { harness, models } = await world(backend).open(["Done"]);
    const result = (toolCallId, text) => ({
      role: "toolResult",
      toolCallId,
      toolName: "look",
      content: [{ type: "text", text }],
      isError: false,
    });
    const content = ["a", "b"].map((id) => ({ type: "toolCall", id, name: "look", arguments: {} }));
    const response = {
      role: "assistant",
      content,
      api: "x",
      provider: "x",
      model: "x",
      stopReason: "toolUse",
    };
    for (const message of [
      "One",
      result("z", "Stray"),
      response,
      result("b", "B"),
      result("b", "Twice"),
      "",
    ]) {
      unwrap(await harness.appendMessage(message));
    }
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(lines(models.requests[0].messages)).toEqual([
      "user: One",
      "assistant: ",
      expect.stringMatching(/No result was recorded/),
      "toolResult: B",
      "user: Go",
    ]);
  });

  test("is mended after a transform drops a call", async () => {
    const { harness, models } = await world(backend).open([calls("look"), "Done"], {
      tools: [tool("look", () => "Seen")],
      toProviderMessages: (messages) => messages.filter(({ role }) => role !== "assistant"),
    });
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(lines(models.requests[1].messages)).toEqual(["user: Go"]);
    expect(await history(harness)).toContain("toolResult: Seen");
  });

  test("leaves what a transform hides out of summaries too", async () => {
    const without = (word, messages) => messages.filter((message) => !messageText(message).includes(word));
    const { harness, models } = await world(backend).open(() => "Done", {
      toProviderMessages: (messages) => without("PIN", messages),
    });
    const purposes = [];
    harness.hooks.on("transform_context", ({ purpose, messages }) => {
      purposes.push(purpose);
      return { messages: without("IBAN", messages) };
    });
    const { tipId } = unwrap(await harness.prompt(["My PIN", "My IBAN", "My name", "Go"]));
    await harness.compact();
    await harness.navigateTree(tipId);
    await harness.navigateTree(null, { summarize: true });

    expect(purposes).toEqual(["turn", "compaction", "branch_summary"]);
    const shown = models.requests.map((request) => requestText(request).match(/My \w+/g));
    expect(shown).toEqual(Array(3).fill(["My name"]));
  });

  test("shows a custom entry only through its projector, in summaries too", async () => {
    const { harness, models } = await world(backend).open(() => "Done", { entryProjectors });
    await harness.appendCustomEntry("note", "Shown");
    await harness.appendCustomEntry("audit", "Hidden");
    await harness.appendCustomEntry("constructor", "Hidden");
    await harness.prompt("Go");
    await harness.compact();
    expect(lines(models.requests[0].messages)).toEqual(["user: Note: Shown", "user: Go"]);
    expect(requestText(models.requests[1])).toMatch(/<record>\nUser: Note: Shown\s+<\/record>/);
  });

  test.each([
    ["a projector that throws", { entryProjectors: { note: fail } }],
    ["a projector that returns no message", { entryProjectors: { note: () => [{ role: "system" }] } }],
    ["a systemPrompt that throws", { systemPrompt: fail }],
    ["a systemPrompt that returns no text", { systemPrompt: () => 7 }],
    ["a toolContext that throws", { toolContext: fail }],
    ["a toProviderMessages that throws", { toProviderMessages: fail }],
  ])("%s fails only its run", async (_, options) => {
    const w = world(backend);
    const { harness } = await w.open([calls("look")], { tools: [tool("look", fail)], ...options });
    await harness.appendCustomEntry("note");
    expect(unwrap(await harness.prompt("Go")).error.code).toBe("configuration_error");
    await expectUsable(w);
  });
});
