// A chat has no pages: its client takes the history, or the replay of an answer, in one piece. So what is bounded is the
// size of each message, and none is dropped. The newest come whole, as far as a page goes. In older ones each long text
// is cut, and ends in a note that names the entry which has all of it.
import { type Entry, InvalidInput, type JsonObject, type Message, messageText } from "keelson";
import { jsonSize } from "keelson/hosting";
import { PAGE_BYTES } from "keelson/read";

const KEPT_CHARS = 1000;
const MAX_BYTES = 4 * PAGE_BYTES;

/**
 * What a chat shows of some entries, oldest first.
 * @throws InvalidInput if they are so many that they are too large even when cut.
 */
export async function excerptOf(
  newestFirst: AsyncIterable<Entry> | Iterable<Entry>,
): Promise<Entry<"message">[]> {
  const entries: Entry<"message">[] = [];
  let bytes = 0;
  for await (const entry of newestFirst) {
    if (entry.type !== "message") continue;
    const whole = { ...entry, message: shownPart(entry.message) };
    const shown = bytes < PAGE_BYTES ? whole : shorten(whole);
    // The entry that fills the page may have any size.
    bytes = bytes < PAGE_BYTES ? Math.min(bytes + jsonSize(shown), PAGE_BYTES) : bytes + jsonSize(shown);
    if (bytes > MAX_BYTES) {
      throw new InvalidInput(
        `Over ${MAX_BYTES / 2 ** 20} MiB of messages is too much for one answer. Ask for the history with a limit of at most ${entries.length}, or page through the session's entries.`,
      );
    }
    entries.push(shown);
  }
  return entries.reverse();
}

/** A chat shows neither a result's `details` nor its images and files, so they take no room. */
function shownPart(message: Message): Message {
  if (message.role !== "toolResult") return message;
  return { ...message, content: [{ type: "text", text: messageText(message) }], details: undefined };
}

/** An entry with its long texts cut, and its files left out. */
export function shorten(entry: Entry<"message">): Entry<"message"> {
  const note = (what: string) => `[Left out: ${what}. Entry ${entry.id} has all of it.]`;
  const cut = (text: string) => {
    if (text.length <= KEPT_CHARS) return text;
    // Cloned, because a slice would keep the whole text alive.
    const start = structuredClone(text.slice(0, KEPT_CHARS).toWellFormed());
    return `${start}… ${note(`${text.length - KEPT_CHARS} more characters`)}`;
  };
  const cutArguments = (args: JsonObject) =>
    jsonSize(args) <= KEPT_CHARS ? args : { leftOut: cut(JSON.stringify(args)) };
  const cutBlock = (block: Exclude<Message["content"], string>[number]) => {
    switch (block.type) {
      case "text":
        return { type: "text", text: cut(block.text) };
      case "thinking":
        return { type: "thinking", thinking: cut(block.thinking) };
      case "toolCall":
        return { type: "toolCall", id: block.id, name: block.name, arguments: cutArguments(block.arguments) };
      case "image":
        return block.data.length <= KEPT_CHARS ? block : { type: "text", text: note("an image") };
      case "file":
        return jsonSize(block) <= KEPT_CHARS ? block : { type: "text", text: note("a file") };
    }
  };
  const { message, args } = entry;
  const content = typeof message.content === "string" ? cut(message.content) : message.content.map(cutBlock);
  return { ...entry, args: args && cutArguments(args), message: { ...message, content } as Message };
}
