import { AgentHarness } from "@keelson/runtime";
import { brokenRule, scriptedModels } from "@keelson/runtime/testing";
import { memoryStore, Repo, unwrap, ZERO_USAGE } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, IMAGE, lines, tool, world } from "./support.ts";

const text = (text) => ({ type: "text", text });
const user = (...content) => ({ role: "user", content });
const thought = { type: "thinking", thinking: "Hm" };
const call = (id, name = "look") => ({ type: "toolCall", id, name, arguments: {} });
const said = (...content) => ({
  role: "assistant",
  content,
  api: "other",
  provider: "other",
  model: "other",
  usage: ZERO_USAGE,
  stopReason: "stop",
});
const result = (toolCallId, content, isError = false) => ({
  role: "toolResult",
  toolCallId,
  toolName: "look",
  content,
  isError,
});

describe("the first request is accepted", () => {
  test.each([
    ["white space", { content: " \n" }, [text("(no output)")], false],
    ["an empty error", { content: [], isError: true }, [text("(no output)")], true],
    ["empty text beside an image", { content: [text(""), IMAGE] }, [IMAGE], false],
    [
      "an image with no data",
      { content: [{ ...IMAGE, data: "" }] },
      [text("[An image here was empty.]")],
      false,
    ],
    [
      "an error with an image",
      { content: [text("No such button"), IMAGE], isError: true },
      [text("This call failed.\n"), text("No such button"), IMAGE],
      false,
    ],
  ])("after a result that is %s, which is stored as it came", async (_, returned, content, isError) => {
    const { harness, models } = await world().open([calls("look"), "Done"], {
      tools: [tool("look", () => returned)],
    });
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(models.requests.map(({ messages }) => messages[2])).toMatchObject([
      undefined,
      { content, isError },
    ]);
    const [, { message }] = await harness.findEntries({ limit: 2 });
    expect(message.isError).toBe(returned.isError ?? false);
  });

  test.each([
    ["starts with a response", [said(text("Hi"))], ["user: (The conversation begins.)", "assistant: Hi"]],
    [
      "has two responses in a row",
      ["A", said(text("B")), said(text("C"))],
      ["user: A", "assistant: B", "user: (Continue.)", "assistant: C"],
    ],
    [
      "has blank messages",
      ["A", said(text("\n\n")), user(text(" ")), { role: "user", content: "\t" }],
      ["user: A"],
    ],
    [
      "has blank blocks",
      [user(text(" "), text("A")), said(text("\n"), text("B"))],
      ["user: A", "assistant: B"],
    ],
    ["has a response cut in its thinking", ["A", said(text("B"), thought)], ["user: A", "assistant: B"]],
    [
      "has another model's long call id",
      ["A", said(call("call_1|fc_2")), result("call_1|fc_2", [text("Seen")])],
      ["user: A", "assistant: ", "toolResult: Seen"],
    ],
  ])("for a history that %s", async (_, history, sent) => {
    const { harness, models } = await world().open(["Done"], { systemPrompt: "\n" });
    for (const message of history) unwrap(await harness.appendMessage(message));
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(models.requests.map(({ messages }) => lines(messages))).toEqual([[...sent, "user: Go"]]);
  });
});

test("continue after an answer asks to go on, and later requests extend that one, also after a failure", async () => {
  const w = world();
  const first = await w.open(["One", "Two", { error: { message: "No" } }]);
  await first.harness.prompt("Count");
  expect(unwrap(await first.harness.continue()).kind).toBe("completed");
  expect(unwrap(await first.harness.continue()).kind).toBe("failed");
  const second = await w.open(["Three"]);
  await second.harness.prompt("More");

  const requests = [...first.models.requests, ...second.models.requests].map(({ messages }) => messages);
  expect(lines(requests[1])).toEqual(["user: Count", "assistant: One", "user: (Continue.)"]);
  expect(requests.map(({ length }) => length)).toEqual([1, 3, 5, 6]);
  for (const request of requests) expect(requests[3].slice(0, request.length)).toEqual(request);
});

test("a provider knows a session by a short key, which is the same after a restart and for a summary", async () => {
  const keysOf = async (id) => {
    const repo = new Repo(memoryStore());
    const keys = new Set();
    for (const use of [(harness) => harness.prompt("Go"), (harness) => harness.compact()]) {
      const models = scriptedModels(["Fine"]);
      const { harness } = await AgentHarness.create({
        session: await repo.open(id, { create: true }),
        models,
      });
      await use(harness);
      await harness.close();
      keys.add(models.requests[0].sessionId);
    }
    return [...keys];
  };
  // The same id in another store has another key, so nobody can work out the key from a guessed id.
  const keys = (await Promise.all(["заказ-7", "x".repeat(73), "заказ-7"].map(keysOf))).flat();
  expect(keys).toEqual(Array(3).fill(expect.stringMatching(/^[0-9a-f]{32}$/)));
  expect(new Set(keys).size).toBe(3);
});

describe("the scripted model's rules", () => {
  const hi = user(text("Hi"));
  const sound = {
    model: scriptedModels([]).defaultModel,
    sessionId: "s",
    systemPrompt: "",
    messages: [hi],
    tools: [],
  };
  const answered = (...args) => ({ messages: [hi, said(call("a")), result("a", ...args)] });
  const schema = (more) => ({
    tools: [{ name: "look", description: "", parameters: { type: "object", properties: {}, ...more } }],
  });

  test("pass a sound request", () => {
    expect(brokenRule({ ...sound, ...answered([IMAGE]), ...schema({}) })).toBeUndefined();
  });

  test.each([
    ["starts with a response", { messages: [said(text("A")), hi] }],
    ["ends with a response", { messages: [hi, said(text("A"))] }],
    ["two responses in a row", { messages: [hi, said(text("A")), said(text("B")), hi] }],
    ["ends in thinking", { messages: [hi, said(text("A"), thought), hi] }],
    ["blank text in a user", { messages: [user(text(""), IMAGE)] }],
    ["blank text in a toolResult", answered([text(" ")])],
    ["empty toolResult", answered([])],
    ["empty image", answered([{ ...IMAGE, data: "" }])],
    ["an error result holds more than text", answered([IMAGE], true)],
    ["the model takes none", answered([{ type: "file", data: "AAAA", mimeType: "application/pdf" }])],
    ["is not plain", { messages: [hi, said(call("a|b")), result("a|b", [text("A")])] }],
    ["is not a tool's name", { messages: [hi, said(call("a", "a.b")), result("a", [text("A")])] }],
    ["system prompt", { systemPrompt: " " }],
    ["sessionId", { sessionId: "заказ-7" }],
    ["not an object with properties", schema({ properties: undefined })],
    ["oneOf at its top", schema({ oneOf: [] })],
    ["requires a, and lacks it", schema({ required: ["a"] })],
    ["no items", schema({ properties: { a: { anyOf: [{ type: "array" }] } } })],
    ["pattern", schema({ properties: { a: { pattern: "\\p{L}" } } })],
  ])("find: %s", (rule, broken) => {
    expect(brokenRule({ ...sound, ...broken })).toContain(rule);
  });

  test("count the output limit towards the window", async () => {
    const models = scriptedModels(["Fine"], { model: { contextWindow: 10_000 } });
    const ask = (maxTokens) => {
      const request = { ...sound, model: models.defaultModel, messages: [user(text("字".repeat(6000)))] };
      return models.stream(
        { ...request, options: { maxTokens }, signal: new AbortController().signal },
        () => {},
      );
    };
    expect((await ask(4001)).failure).toMatchObject({ overflow: true });
    expect((await ask(4000)).failure).toBeUndefined();
  });
});
