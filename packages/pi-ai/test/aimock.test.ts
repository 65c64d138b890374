import { LLMock } from "@copilotkit/aimock";
import { localModel } from "@keelson/pi-ai";
import { messageText } from "@keelson/session";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { ask, resultOf, user, WRITE } from "./support.ts";

const mock = new LLMock({ port: 0, host: "127.0.0.1" });
const input = { path: "notes/a.txt", text: "A long line. ".repeat(100) };

beforeAll(async () => {
  mock.on({ hasToolResult: true }, { content: "It is written." });
  const toolCalls = [{ name: "write", arguments: JSON.stringify(input) }];
  // Left to itself, aimock ends a Gemini call with FUNCTION_CALL, which is not among Google's finish reasons.
  mock.on({ model: "google-generative-ai" }, { toolCalls, finishReason: "stop" });
  mock.onMessage("hello", { toolCalls });
  await mock.start();
});
afterAll(() => mock.stop());

describe.each([
  ["openai-completions", "/v1"],
  ["anthropic-messages", ""],
  ["openai-responses", "/v1"],
  ["google-generative-ai", "/v1beta"],
])("%s", (api, path) => {
  const model = () => localModel({ baseUrl: mock.url + path, id: api, api });

  test("a tool call, its result and the answer", async () => {
    const first = await ask(model(), { tools: [WRITE] });
    expect(first.message).toMatchObject({
      stopReason: "toolUse",
      content: [{ name: "write", arguments: input }],
    });

    const messages = [user("hello"), first.message, resultOf(first.message.content[0])];
    const { message, frames } = await ask(model(), { tools: [WRITE], messages });
    expect([message.stopReason, messageText(message)]).toEqual(["stop", "It is written."]);
    expect(frames.map((frame) => frame.delta).join("")).toBe("It is written.");
  });

  test("a rate limit", async () => {
    mock.nextRequestError(429, { message: "Slow down" });
    expect((await ask(model())).failure).toMatchObject({ status: 429, retryable: true });
  });
});
