import { brokenRule } from "@keelson/runtime/testing";
import { describe, expect, test } from "vitest";
import { MODEL, request, response, text, toolCall, toolResult, user } from "./support.ts";

const IMAGE = { type: "image", data: "AAAA", mimeType: "image/png" };
const FILE = { type: "file", data: "AAAA", mimeType: "application/pdf" };
const THINKING = { type: "thinking", thinking: "Hm" };
const FOREIGN = { model: "two" };

const ruleOf = (more) => brokenRule(request(more));
const asks = (...ids) => response(ids.map((id) => toolCall(id)));

describe("the order of messages", () => {
  test.each([
    [undefined, [user(), user()]],
    [undefined, [user(), asks("a", "b"), toolResult("b"), toolResult("a"), response(), user()]],
    ["it has no messages", []],
    ["it starts with a response", [response(), user()]],
    ["it ends with a response", [user(), user(), response()]],
    ["it has two responses in a row", [user(), response(), response(), user()]],
    ["the result for a has no call, or is its second", [user(), toolResult("a")]],
    ["the result for a has no call, or is its second", [user(), asks("a"), toolResult("a"), toolResult("a")]],
    ["the call b has no result", [user(), asks("a", "b"), toolResult("a")]],
    ["the call a has no result", [user(), asks("a"), user(), toolResult("a")]],
    ['the call id "" is not unique', [user(), asks(""), toolResult("")]],
    ['the call id "a" is not unique', [user(), asks("a"), toolResult("a"), asks("a"), toolResult("a")]],
  ])("%#: %s", (rule, messages) => {
    expect(ruleOf({ messages })).toBe(rule);
  });

  test("the results of each batch may take a quarter of the window, and no more", () => {
    const batch = (id, chars) => [
      asks(`${id}1`, `${id}2`),
      toolResult(`${id}1`, [text("x".repeat(10)), IMAGE]),
      toolResult(`${id}2`, [text("x".repeat(chars - 10))]),
    ];
    const model = { ...MODEL, contextWindow: 40 };
    expect(ruleOf({ model, messages: [user(), ...batch("a", 40), ...batch("b", 40)] })).toBeUndefined();
    expect(ruleOf({ model, messages: [user(), ...batch("a", 41)] })).toBe(
      "the results of one batch take over a quarter of the window",
    );
  });
});

describe("content", () => {
  test.each([
    [undefined, [text("Look"), IMAGE]],
    ["it holds an empty user message", ""],
    ["it holds an empty user message", []],
    ["it holds blank text in a user message", " \n"],
    ["it holds blank text in a user message", [text("Hi"), text("")]],
    ["it holds an empty image", [{ ...IMAGE, data: "" }]],
    ["it holds an empty file", [{ ...FILE, data: "" }]],
    ["it holds a file, and the model takes none", [FILE]],
    ["it holds a lone surrogate", [text("Hi"), text("\ud83d")]],
  ])("%#: %s", (rule, content) => {
    expect(ruleOf({ messages: [user(content)] })).toBe(rule);
  });

  test("a model that takes files may be sent one", () => {
    expect(ruleOf({ model: { ...MODEL, takesFiles: true }, messages: [user([FILE])] })).toBeUndefined();
  });

  test.each([
    [undefined, [IMAGE], false],
    [undefined, [text("No")], true],
    ["an error result holds more than text", [text("No"), IMAGE], true],
  ])("a result %#: %s", (rule, content, isError) => {
    expect(ruleOf({ messages: [user(), asks("a"), toolResult("a", content, isError)] })).toBe(rule);
  });
});

describe("a response", () => {
  const signed = (thinkingSignature) => [{ ...THINKING, thinkingSignature }, text("Hi")];
  const badName = "the name of the call a is not a tool's name";

  test.each([
    [undefined, undefined, { stopReason: "length" }],
    [undefined, undefined, { stopReason: "toolUse" }],
    ["it holds a response that is error", undefined, { stopReason: "error" }],
    ["it holds a response that is aborted", undefined, { stopReason: "aborted" }],
    [undefined, signed("sig"), {}],
    [undefined, signed(""), FOREIGN],
    ["it holds another model's signature", signed("sig"), FOREIGN],
    ["it holds another model's signature", signed("sig"), { provider: "other" }],
    ["it holds a response that ends in thinking", [text("Hi"), text("Ho"), THINKING], {}],
    [undefined, [toolCall("a", { name: "x".repeat(64) })], {}],
    [badName, [toolCall("a", { name: "x".repeat(65) })], {}],
    [badName, [toolCall("a", { name: "a.b" })], {}],
    [undefined, [toolCall("a|b", { arguments: { none: null } })], {}],
    [undefined, [toolCall("x".repeat(40))], FOREIGN],
    [`another model's call id "${"x".repeat(41)}" is not plain`, [toolCall("x".repeat(41))], FOREIGN],
    [`another model's call id "a|b" is not plain`, [toolCall("a|b")], FOREIGN],
    ["it holds a lone surrogate", [toolCall("a", { arguments: { fine: 1, "\ud83d": 1 } })], {}],
  ])("%#: %s", (rule, content, more) => {
    const message = response(content, more);
    const results = message.content.filter(({ id }) => id).map(({ id }) => toolResult(id));
    expect(ruleOf({ messages: [user(), message, ...results, user()] })).toBe(rule);
  });
});

test.each([
  [{ systemPrompt: " Brief " }, undefined],
  [{ systemPrompt: " \n" }, "its system prompt is only white space"],
  [{ systemPrompt: "\udc00" }, "it holds a lone surrogate"],
  [{ sessionId: "A-b_1" }, undefined],
  [{ sessionId: "a b" }, "its sessionId does not fit a header and a cache key"],
])("a request with %j: %s", (more, rule) => {
  expect(ruleOf(more)).toBe(rule);
});

describe("a tool", () => {
  const ruleOfTool = (more, name = "look") =>
    ruleOf({ tools: [{ name, description: "", parameters: { type: "object", properties: {}, ...more } }] });
  const NO_ITEMS = "the schema of look has an array with no items";
  const LIST = { type: "array" };

  test("has a plain name", () => {
    expect(ruleOfTool({}, "a b")).toBe(`"a b" is not a tool's name`);
  });

  test.each(["anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"])(
    "has no %s at its top",
    (keyword) => {
      expect(ruleOfTool({ [keyword]: [] })).toBe(`the schema of look has ${keyword} at its top`);
    },
  );

  test.each([
    [{ type: "string" }, "the schema of look is not an object with properties"],
    [{ properties: undefined }, "the schema of look is not an object with properties"],
    [{ properties: { a: {} }, required: ["a"] }, undefined],
    [{ properties: { a: {} }, required: ["a", "b"] }, "the schema of look requires b, and lacks it"],
    [{ $defs: { a: LIST } }, NO_ITEMS],
    [{ additionalProperties: LIST }, NO_ITEMS],
  ])("with the schema %j: %s", (schema, rule) => {
    expect(ruleOfTool(schema)).toBe(rule);
  });

  test.each([
    [{ ...LIST, items: {} }, undefined],
    [{ type: ["null", "array"] }, NO_ITEMS],
    [{ ...LIST, items: LIST }, NO_ITEMS],
    [{ anyOf: [LIST] }, NO_ITEMS],
    [{ oneOf: [LIST] }, NO_ITEMS],
    [{ allOf: [LIST] }, NO_ITEMS],
    [{ pattern: "^p{2}$" }, undefined],
    [{ pattern: "\\p{L}" }, "the schema of look has a pattern that only JavaScript reads"],
    [{ pattern: "\\P{L}" }, "the schema of look has a pattern that only JavaScript reads"],
  ])("with the property %j: %s", (a, rule) => {
    expect(ruleOfTool({ properties: { a } })).toBe(rule);
  });
});
