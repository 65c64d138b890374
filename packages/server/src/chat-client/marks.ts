// What a page can tell of a message from its parts.
import type { DynamicToolUIPart, ToolUIPart, UIMessage } from "ai";
import type { Wait } from "keelson";

export function isToolPart(part: UIMessage["parts"][number]): part is ToolUIPart | DynamicToolUIPart {
  return "toolCallId" in part;
}

/** A text, or a file's data. Any other part has none. */
export function contentOf(part: UIMessage["parts"][number]): string {
  return part.type === "text" ? part.text : part.type === "file" ? part.url : "";
}

type Mark = "queued" | "unsent";

function hasMark({ parts }: UIMessage, mark: Mark): boolean {
  return parts.some((part) => "providerMetadata" in part && part.providerMetadata?.keelson?.[mark] === true);
}

/** The message with this mark and no other, or with none. */
export function withMark<Message extends UIMessage>(message: Message, mark?: Mark): Message {
  const providerMetadata = mark && { keelson: { [mark]: true } };
  return { ...message, parts: message.parts.map((part) => ({ ...part, providerMetadata })) };
}

/** Whether a user's message is stored, and waits for its turn behind the open run. */
export const isQueued = (message: UIMessage): boolean => hasMark(message, "queued");

/** Whether only the page has a user's message: it was refused or never arrived, or a stop took it out of the queue. */
export const isUnsent = (message: UIMessage): boolean => hasMark(message, "unsent");

/** What an answer waits for. It is empty unless the run stands still. */
export function waitsOf({ parts }: UIMessage): readonly Wait[] {
  const part = parts.findLast(({ type }) => type === "data-waiting");
  return part && "data" in part ? (part.data as { waits: readonly Wait[] }).waits : [];
}
