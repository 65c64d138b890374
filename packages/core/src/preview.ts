import { type Entry, messageText } from "@keelson/session";

const PREVIEW_CHARS = 160;

/** The start of what an entry says, on one line. */
export function previewOf(entry: Entry): string {
  return textOf(entry).slice(0, PREVIEW_CHARS).replace(/\s+/g, " ").trim().toWellFormed();
}

function textOf(entry: Entry): string {
  if (entry.type === "custom") return entry.customType;
  if (entry.type !== "message") return entry.summary;
  const { message } = entry;
  const call = message.role === "assistant" && message.content.find((block) => block.type === "toolCall");
  return messageText(message) || (call ? `Calls ${call.name}` : "");
}
