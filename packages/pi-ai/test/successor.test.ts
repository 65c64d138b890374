// The real successor, with its own providers and catalogue. Only the address of each model is changed.
import { piModels } from "@keelson/pi-ai";
import { describe, expect, onTestFinished, test } from "vitest";
import { OLD_NODE } from "../../../scripts/old-node.mjs";
import { startProvider } from "../../provider-suite/mock/provider.mjs";
import { ask, resultOf, user, WRITE } from "./support.ts";

async function connect(provider, modelId, reply, apiKey = { [provider]: "key-0123456789" }) {
  const { builtinModels } = await import("@earendil-works/pi-ai/providers/all");
  const { url, requests, close } = await startProvider(() => reply);
  onTestFinished(close);
  const port = piModels({ models: builtinModels(), apiKey });
  const model = { ...port.find({ provider, modelId }), baseUrl: url };
  return { port, model, requests, ask: (fields) => ask(model, { port, ...fields }) };
}

const uncached = (value) =>
  JSON.parse(JSON.stringify(value, (key, part) => (key === "cache_control" ? undefined : part)));

describe.skipIf(OLD_NODE)("the successor", () => {
  test("a turn at another thinking level extends the request before it", async () => {
    const { ask, requests } = await connect("anthropic", "claude-opus-5", { thinking: "Hm", text: "Yes" });
    const hello = user([{ type: "text", text: "hello" }]);
    const { message } = await ask({ thinkingLevel: "low", messages: [hello] });
    expect(message.providerThinkingLevel).toBe("low");
    await ask({ thinkingLevel: "high", messages: [hello, message, hello] });
    const [first, second] = requests.map(({ body }) => uncached(body.messages));
    expect(second.slice(0, first.length)).toEqual(first);
  });

  test("a session that names Azure as the default does is served, under that name", async () => {
    const provider = "azure-openai-responses";
    const reply = { thinking: "Hm", text: "Yes" };
    const { ask, model, requests } = await connect(provider, "gpt-5.4", reply, { azure: "key-0123456789" });
    expect(model).toMatchObject({ provider, id: "gpt-5.4" });
    const { message } = await ask({ thinkingLevel: "low" });
    expect(message).toMatchObject({ provider, stopReason: "stop" });
    await ask({ thinkingLevel: "low", messages: [user("hello"), message, user("again")] });
    expect(requests[1].headers["api-key"]).toBe("key-0123456789");
    expect(requests[1].body.input.map(({ type }) => type)).toContain("reasoning");
  });

  test("a call's namespace is stored, and goes back with it", async () => {
    const item = {
      type: "function_call",
      id: "fc_1",
      call_id: "c",
      name: "write",
      namespace: "files",
      arguments: "{}",
    };
    const events = [
      { type: "response.output_item.added", output_index: 0, item },
      { type: "response.output_item.done", output_index: 0, item },
      { type: "response.completed", response: { status: "completed" } },
    ];
    const { ask, requests } = await connect("openai", "gpt-5.4", { events });
    const { message } = await ask({ tools: [WRITE] });
    await ask({ tools: [WRITE], messages: [user("hello"), message, resultOf(message.content[0])] });
    expect(requests[1].body.input.find(({ type }) => type === "function_call").namespace).toBe("files");
  });

  test("the output limit that the runtime fitted to a small window is not cut again", async () => {
    const { port, model, requests } = await connect("groq", "openai/gpt-oss-20b", "Yes");
    await ask({ ...model, contextWindow: 4096, maxTokens: 1024 }, { port });
    expect(requests[0].maxTokens).toBe(1024);
  });

  test("Claude sees the whole of a tool's schema", async () => {
    const { ask, requests } = await connect("anthropic", "claude-sonnet-4-6", "Yes");
    const parameters = { ...WRITE.parameters, description: "A file", patternProperties: { "^x-": {} } };
    await ask({ tools: [{ ...WRITE, parameters }] });
    expect(requests[0].tools[0].parameters).toEqual(parameters);
  });

  test("an answer that Anthropic had another model give has that model's price", async () => {
    const usage = { input_tokens: 1e6, output_tokens: 0 };
    const events = [
      { type: "message_start", message: { id: "a", model: "claude-opus-5", usage } },
      { type: "message_delta", delta: { stop_reason: "end_turn" }, usage },
      { type: "message_stop" },
    ];
    const { ask, model } = await connect("anthropic", "claude-fable-5", { events });
    expect([model.cost.input, (await ask()).message.usage.cost.total]).toEqual([10, 5]);
  });

  test("a page in place of a stream points to the base URL", async () => {
    const { ask } = await connect("groq", "openai/gpt-oss-20b", { body: "<html>Sign in</html>" });
    const { message, failure } = await ask();
    expect([failure, message.errorMessage]).toEqual([
      { retryable: true },
      expect.stringContaining("base URL"),
    ]);
  });
});
