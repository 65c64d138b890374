import { memoryRepo } from "keelson";
import { describe, expect, test } from "vitest";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { connect, FORMATS, SOURCES } from "../mock/sources.mjs";
import { agent, attach, eachSource, looking, refusals, serve, tool } from "./support.ts";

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

  test.each(FORMATS)(
    "the next model answers when one in the %s format fails in mid-stream",
    async (format) => {
      const down = await serve([
        { thinking: "Hm", toolCalls: [{ name: "look" }] },
        { text: "Half", error: { type: "overloaded_error", message: "Overloaded" } },
      ]);
      const up = await serve(["Fine"]);
      const other = FORMATS.at(FORMATS.indexOf(format) - 1);
      const port = await connect(source, { url: down.url, format }, { url: up.url, format: other });
      const { tools, ran } = tool("look");
      const { run, waits } = await attach(port, { tools, fallback: [port.all[1]], thinkingLevel: "low" });
      expect((await run("Look")).finalMessage).toMatchObject({
        model: port.all[1].id,
        content: [{ text: "Fine" }],
      });
      expect([ran.length, waits, up.requests.length]).toEqual([1, [], 1]);
    },
  );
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
});
