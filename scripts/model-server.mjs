// A scripted model on loopback, for tests, the demo and the benchmark. It is the provider suite's mock with one rule
// left, that calls and results pair, so that a script may say anything and a long history costs little to check.
import { startProvider } from "../packages/provider-suite/mock/provider.mjs";

const FORMATS = {
  openai: { api: "openai-completions", basePath: "/v1" },
  anthropic: { api: "anthropic-messages", basePath: "" },
};

/** A request with only the names of its tools, and only the text and the calls of its messages. */
const show = (request) => ({
  ...request,
  tools: request.tools.map(({ name }) => name),
  messages: request.messages.map(({ role, text, toolCalls, toolCallId }) => {
    if (role === "assistant") return { role, text, toolCalls };
    return role === "tool" ? { role, text, toolCallId } : { role, text };
  }),
});

/**
 * Starts a server. `startProvider` describes the script's replies, and the requests that `show` shortens.
 * @param {{ port?: number, record?: boolean }} [options] With `record: false`, `requests` stays empty.
 */
export async function startModelServer(respond, options) {
  const server = await startProvider(respond, { ...options, strict: false, show });
  return {
    ...server,
    /** The pi-ai model that reaches this server in a format. It is plain JSON, and needs no key. */
    model: (format = "openai", overrides = {}) => ({
      provider: `scripted-${format}`,
      id: "scripted",
      name: "Scripted model",
      api: FORMATS[format].api,
      baseUrl: server.url + FORMATS[format].basePath,
      reasoning: true,
      input: ["text", "image"],
      cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
      contextWindow: 200_000,
      maxTokens: 8192,
      ...overrides,
    }),
  };
}
