import { readFileSync } from "node:fs";
import { findPiModel } from "keelson";
import { expect, test } from "vitest";
import { agent, eachSource, expectEachExtendsTheLast, looking, refusals, tool } from "./support.ts";

const GEMINIS = [
  "gemini-2.5-pro",
  "gemini-2.5-flash",
  "gemini-3.1-pro-preview",
  "gemini-3.8-flash",
  "gemini-pro-latest",
];
const NEW = [
  ["anthropic", "claude-opus-5-5"],
  ["anthropic", "claude-fable-5-1"],
  ["responses", "gpt-6-astra"],
];
const OLD = [
  ["responses", "gpt-5"],
  ["responses", "gpt-5-pro"],
  ["responses", "gpt-5.1-codex"],
  ["responses", "o3"],
];
const COMMON = [
  ...GEMINIS.map((id) => ["gemini", id]),
  ["anthropic", "claude-haiku-4-5"],
  ["anthropic", "claude-opus-4-7"],
  ["chat", "gpt-5.1"],
  ["responses", "gpt-5.4"],
  ["responses", "gpt-5.4-pro"],
];
/** Each pi-ai is held to the models of its own catalogue. The AI SDK takes any name. */
const MODELS = {
  "pi-ai": [...COMMON, ...OLD],
  successor: [...COMMON, ...NEW],
  "ai-sdk": [...COMMON, ...OLD, ...NEW],
};

eachSource((source) => {
  test.each(MODELS[source])(
    "the default thinking level and the lowest are taken (%s, %s)",
    async (format, id) => {
      const { harness, ask, requests } = await agent(source, format, ["Fine"], { model: { id } });
      expect(await ask("Hello")).toBe("Fine");
      await harness.setThinkingLevel("minimal");
      expect(await ask("Hello")).toBe("Fine");
      expect(refusals(requests)).toEqual([]);
    },
  );

  test.each(["anthropic", "responses"])(
    "a thought that %s signs and does not show goes back",
    async (format) => {
      const script = (request) => ({ ...looking(request), thinking: [] });
      const { ask, requests } = await agent(source, format, script, {
        tools: tool("look").tools,
        thinkingLevel: "low",
      });
      expect(await ask("Look")).toBe("Fine");
      expect(requests[1].messages[1].thinking).toEqual([{ text: "", signature: expect.any(String) }]);
      expect(refusals(requests)).toEqual([]);
    },
  );
});

eachSource(
  (source) =>
    test("a current Claude's earlier messages never change, though the thinking level does", async () => {
      const options = { model: { id: "claude-opus-5-5" }, tools: tool("look").tools };
      const { harness, ask, requests } = await agent(source, "anthropic", looking, options);
      for (const level of ["medium", "medium", "high"]) {
        await harness.setThinkingLevel(level);
        expect(await ask("Look")).toBe("Fine");
      }
      expect(requests.map((request) => request.model)).toEqual(Array(6).fill("claude-opus-5-5"));
      expectEachExtendsTheLast(requests);
    }),
  ["successor", "ai-sdk"],
);

test("when a newer Claude refuses the default pi-ai's settings, the error names the other two sources", async () => {
  const { ask } = await agent("pi-ai", "anthropic", ["Fine"], { model: { id: "claude-opus-5-5" } });
  const { message } = await ask("Hello");
  for (const words of ["thinking.type", "@earendil-works/pi-ai", "@keelson/ai-sdk"])
    expect(message).toContain(words);
});

test("the README's first model is in the default catalogue, and it names none that Anthropic has retired", async () => {
  const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
  const named = read("../../../README.md").match(/claude-[\w-]+/g);
  expect(await findPiModel("anthropic", named[0])).toBeDefined();
  const sdk = read("../../../node_modules/@anthropic-ai/sdk/resources/messages/messages.mjs");
  const retired = [
    "claude-sonnet-4-5",
    .../DEPRECATED_MODELS = \{([^}]+)\}/.exec(sdk)[1].match(/claude-[\w.-]+/g),
  ];
  expect(named.filter((id) => retired.includes(id))).toEqual([]);
});
