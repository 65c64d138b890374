import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { aiSdkModels } from "@keelson/ai-sdk";
import { AgentHarness, memoryRepo, unwrap } from "keelson";
import { onTestFinished } from "vitest";
import { startProvider } from "../../provider-suite/mock/provider.mjs";

export const KEY = "sk-loopback-0123456789abcdef";

/** A strict provider on loopback, and the AI SDK's provider objects pointed at it. */
export async function provider(respond = () => "Done.", settings = {}) {
  const server = await startProvider(respond);
  onTestFinished(server.close);
  const all = { baseURL: `${server.url}/v1`, apiKey: KEY, ...settings };
  const [anthropic, openai, google] = [createAnthropic, createOpenAI, createGoogleGenerativeAI].map(
    (create) => create(all),
  );
  const formats = {
    anthropic: anthropic("claude-sonnet-4-6"),
    responses: openai("gpt-5.4"),
    chat: openai.chat("gpt-5.1"),
    gemini: google("gemini-3.1-pro-preview"),
  };
  return { ...server, anthropic, openai, google, formats };
}

export const port = (model, fields = {}) => aiSdkModels([{ model, contextWindow: 200_000, ...fields }]);

/** A harness that makes one attempt at each request. */
export async function agent({ repo = memoryRepo(), ...options }) {
  const session = await repo.open("test", { create: true });
  const { harness } = await AgentHarness.create({ session, retry: { maxAttempts: 1 }, ...options });
  onTestFinished(() => harness.close());
  return Object.assign(harness, { ask: async (prompt = "Go") => unwrap(await harness.prompt({ prompt })) });
}
