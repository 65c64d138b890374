import { readFileSync } from "node:fs";
import { findPiModel, memoryRepo } from "keelson";
import { describe, expect, test } from "vitest";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { connect, FORMATS, SOURCES } from "../mock/sources.mjs";
import {
  agent,
  attach,
  eachSource,
  expectEachExtendsTheLast,
  looking,
  refusals,
  serve,
  tool,
} from "./support.ts";

const GEMINI_AS_CHAT = { format: "chat", provider: "google-chat", id: "gemini-3-flash-preview" };
const MODELS = {
  ...Object.fromEntries(FORMATS.map((format) => [format, { format }])),
  "another Claude": { format: "anthropic", id: "claude-haiku-4-5" },
  "another GPT": { format: "responses", id: "gpt-5.2" },
  "Gemini 2.5": { format: "gemini", id: "gemini-2.5-flash" },
  "Gemini as chat": GEMINI_AS_CHAT,
};

eachSource((source) => {
  test.each(Object.keys(MODELS))("each other model takes up a call that %s made", async (name) => {
    const { url, requests } = await serve(looking);
    const others = Object.values(MODELS).filter((model) => model !== MODELS[name]);
    const port = await connect(source, ...[MODELS[name], ...others].map((model) => ({ url, ...model })));
    for (const next of port.all.slice(1)) {
      const { tools } = tool("look", async () => void (await harness.setModel(next)));
      const { harness, ask } = await attach(port, { tools, thinkingLevel: "low" });
      expect(await ask("Look")).toBe("Fine");
      expect(requests.at(-1)).toMatchObject({
        model: next.id,
        messages: [{ text: "Look" }, { toolCalls: [{ name: "look" }] }, { role: "tool" }],
      });
    }
    expect(refusals(requests)).toEqual([]);
  });

  test("Gemini's signature of a call goes back in OpenAI's format", async () => {
    const { ask, requests } = await agent(source, "chat", looking, {
      model: GEMINI_AS_CHAT,
      tools: tool("look").tools,
    });
    expect(await ask("Look")).toBe("Fine");
    expect(refusals(requests)).toEqual([]);
    // A stand-in would pass too, but would lose the model its reasoning.
    expect(requests[1].messages[1].toolCalls[0].signature).toMatch(/^[\w+/]{43}=$/);
  });

  test.each([
    "gemini-2.5-pro",
    "gemini-2.5-flash",
    "gemini-3.1-pro-preview",
    "gemini-3.8-flash",
    "gemini-pro-latest",
  ])("%s takes the default thinking level, and the lowest", async (id) => {
    const { harness, ask, requests } = await agent(source, "gemini", ["Fine"], { model: { id } });
    expect(await ask("Hello")).toBe("Fine");
    await harness.setThinkingLevel("minimal");
    expect(await ask("Hello")).toBe("Fine");
    expect(refusals(requests)).toEqual([]);
  });

  test.each(FORMATS)("no session id reaches the provider in the %s format", async (format) => {
    for (const sessionId of ["заказ-7", `tenant-${"x".repeat(66)}`]) {
      const { ask, requests } = await agent(source, format, ["Fine"], { sessionId });
      expect([await ask("Hello"), await ask("Again")]).toEqual(["Fine", "Fine"]);
      expect(JSON.stringify(requests.map(({ body, headers }) => [body, headers]))).not.toMatch(
        /заказ|%D0|tenant-/,
      );
      expect(requests.map(({ body }) => body.prompt_cache_key)).toEqual(
        Array(2).fill(requests[0].body.prompt_cache_key),
      );
    }
  });
});

test("the README's models are in the catalogue, and Anthropic's SDK retires none of them", async () => {
  const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
  const named = read("../../../README.md").match(/claude-[\w-]+/g);
  expect(named).not.toContain("claude-sonnet-4-5");
  const sdk = read("../../../node_modules/@anthropic-ai/sdk/resources/messages/messages.mjs");
  const retired = /DEPRECATED_MODELS = \{([^}]+)\}/.exec(sdk)[1];
  expect(await findPiModel("anthropic", named[0])).toBeDefined();
  for (const id of named) expect(retired).not.toContain(`'${id}'`);
});

describe.skipIf(OLD_NODE)("on a newer Node", () => {
  test.each(FORMATS)("a session in the %s format goes from each source to each other", async (format) => {
    const { url, requests } = await serve(looking);
    const repo = memoryRepo();
    for (const source of [...SOURCES, SOURCES[0], ...SOURCES.toReversed()]) {
      const { harness, ask } = await attach(await connect(source, { url, format }), {
        repo,
        tools: tool("look").tools,
        thinkingLevel: "low",
      });
      expect(await ask("Look")).toBe("Fine");
      await harness.close();
    }
    expect(refusals(requests)).toEqual([]);
    expect(requests.at(-1).messages.filter(({ role }) => role === "tool")).toHaveLength(7);
  });

  test.each(["successor", "ai-sdk"])(
    "%s reaches a current Claude, whose earlier messages never change",
    async (source) => {
      const model = { id: "claude-opus-5-5" };
      const { ask, requests } = await agent(source, "anthropic", looking, {
        model,
        tools: tool("look").tools,
        thinkingLevel: "medium",
      });
      for (const prompt of ["Look", "Look"]) expect(await ask(prompt)).toBe("Fine");
      expect(requests.map((request) => request.model)).toEqual(Array(4).fill(model.id));
      expectEachExtendsTheLast(requests);
    },
  );
});
