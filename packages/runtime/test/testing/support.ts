import { completeUsage } from "@keelson/session";

export const MODEL = { provider: "acme", id: "one", api: "chat", contextWindow: 100_000, maxTokens: 100 };

export const text = (text) => ({ type: "text", text });
export const toolCall = (id, more) => ({ type: "toolCall", id, name: "look", arguments: {}, ...more });
export const user = (content = "Hi") => ({ role: "user", content, timestamp: 0 });
export const toolResult = (toolCallId, content = [text("Seen")], isError = false) => ({
  role: "toolResult",
  toolCallId,
  toolName: "look",
  content,
  isError,
  timestamp: 0,
});

/** A response of `MODEL`. */
export const response = (content = [text("Hello")], more = {}) => ({
  role: "assistant",
  content,
  api: "chat",
  provider: "acme",
  model: "one",
  usage: completeUsage(undefined),
  stopReason: "stop",
  timestamp: 0,
  ...more,
});

/** A request that breaks no rule, with these fields laid over it. */
export const request = (more = {}) => ({
  model: MODEL,
  sessionId: "s",
  systemPrompt: "",
  messages: [user()],
  signal: new AbortController().signal,
  ...more,
});
