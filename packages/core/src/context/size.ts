import { type Message, messageText, type TextContent, type ToolResultMessage } from "@keelson/session";

/** The estimate of how much text makes one token. */
export const CHARS_PER_TOKEN = 4;

/** An image costs about 1,600 tokens, whatever its size in bytes. */
const IMAGE_CHARS = 1600 * CHARS_PER_TOKEN;

const IMAGE_MARKER: TextContent = { type: "text", text: "[An image was left out here to save space.]" };

/** The size of a message in characters, with a fixed size for each image. */
export function messageChars({ content }: Message): number {
  if (typeof content === "string") return content.length;
  let chars = 0;
  for (const block of content) {
    if (block.type === "text") chars += block.text.length;
    else if (block.type === "thinking") chars += block.thinking.length;
    else if (block.type === "image" || block.type === "file") chars += IMAGE_CHARS;
    else chars += block.name.length + JSON.stringify(block.arguments).length;
  }
  return chars;
}

/** Cuts the middle out of text that is longer than `maxChars`, and says so in its place. */
export function clipText(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  const note = `\n[… the middle of these ${text.length} characters was left out …]\n`;
  const marker = note.length * 2 <= maxChars ? note : "…";
  const half = Math.max(0, Math.floor((maxChars - marker.length) / 2));
  return (text.slice(0, half) + marker + text.slice(text.length - half)).toWellFormed();
}

/** Whether a message holds an image. */
export function hasImage({ content }: Message): boolean {
  return typeof content !== "string" && content.some((block) => block.type === "image");
}

/** The message with a marker in place of each image. */
export function withoutImages(message: Message): Message {
  if (message.role === "assistant" || typeof message.content === "string" || !hasImage(message))
    return message;
  return {
    ...message,
    content: message.content.map((block) => (block.type === "image" ? IMAGE_MARKER : block)),
  };
}

/** Fits one batch's results into `maxChars`. Short ones stay whole, and the long ones share what is left. */
export function fitResults(results: ToolResultMessage[], maxChars: number): ToolResultMessage[] {
  const sizes = results.map(messageChars);
  let left = maxChars;
  for (const [done, size] of sizes.toSorted((a, b) => a - b).entries()) {
    const share = Math.floor(left / (sizes.length - done));
    if (size > share) return results.map((result) => clipResult(result, share));
    left -= size;
  }
  return results;
}

function clipResult(result: ToolResultMessage, maxChars: number): ToolResultMessage {
  if (messageChars(result) <= maxChars) return result;
  const images = result.content.filter((block) => block.type === "image");
  const kept = images.slice(0, Math.floor(maxChars / 2 / IMAGE_CHARS));
  const text = messageText(result) + (kept.length < images.length ? `\n${IMAGE_MARKER.text}` : "");
  return {
    ...result,
    content: [{ type: "text", text: clipText(text, maxChars - kept.length * IMAGE_CHARS) }, ...kept],
  };
}
