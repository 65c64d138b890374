// Messages and entries in a few words.
import { ZERO_USAGE } from "@keelson/session";

export const MODEL = { provider: "acme", id: "one", api: "chat", contextWindow: 100_000, maxTokens: 4000 };

/** Text that is estimated at exactly so many tokens. */
export const tokens = (count) => "潮".repeat(count);

export const text = (words) => ({ type: "text", text: words });
export const thinking = (words, more = {}) => ({ type: "thinking", thinking: words, ...more });
export const call = (id, args = {}, name = "look") => ({ type: "toolCall", id, name, arguments: args });
export const image = (data = "AAAA") => ({ type: "image", data, mimeType: "image/png" });
export const file = (more = {}) => ({
  type: "file",
  data: "BBBB",
  mimeType: "application/pdf",
  filename: "a.pdf",
  ...more,
});

const blocks = (content) => (typeof content === "string" ? [text(content)] : content);

export const user = (content, more = {}) => ({ role: "user", content, timestamp: 0, ...more });

export const reply = (content, more = {}) => ({
  role: "assistant",
  content: blocks(content),
  api: MODEL.api,
  provider: MODEL.provider,
  model: MODEL.id,
  usage: ZERO_USAGE,
  stopReason: "stop",
  timestamp: 0,
  ...more,
});

export const result = (toolCallId, content, more = {}) => ({
  role: "toolResult",
  toolCallId,
  toolName: "look",
  content: blocks(content),
  isError: false,
  timestamp: 0,
  ...more,
});

export const usage = (input, output) => ({ ...ZERO_USAGE, input, output, totalTokens: input + output });

/** A transcript of messages and the bodies of other entries. Each has its position for a time, and in its id. */
export const transcript = (...items) =>
  items.map((item, at) => ({
    id: `e${at}`,
    timestamp: at,
    ...(item.role ? { type: "message", message: item } : item),
  }));

export const compaction = (summary, retainedTail = []) => ({ type: "compaction", summary, retainedTail });
