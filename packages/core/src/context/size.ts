import {
  type FileContent,
  type InputContent,
  type Message,
  messageText,
  type TextContent,
  type ToolResultMessage,
} from "@keelson/session";
import type { ToolDeclaration } from "../models.ts";
import { fileLabel } from "./files.ts";
import { charsWithin, textTokens } from "./tokens.ts";

/** An image costs about this, whatever its size in bytes. */
const IMAGE_TOKENS = 1600;

/** The bytes of a document say little of its pages, so a large one is not taken to fill the window. */
const MAX_DOCUMENT_TOKENS = 20_000;

/** Tools and messages are asked about again in each turn, and never change. */
const known = new WeakMap<ToolDeclaration | Message, number>();

/** About how many tokens a message is. */
export function messageTokens(message: Message): number {
  const { content } = message;
  let tokens = known.get(message);
  if (tokens !== undefined) return tokens;
  tokens = 0;
  if (typeof content === "string") tokens = textTokens(content);
  else for (const block of content) tokens += blockTokens(block);
  known.set(message, tokens);
  return tokens;
}

/** About how many tokens some messages take. */
export function tokensOf(messages: readonly Message[]): number {
  return Math.ceil(messages.reduce((sum, message) => sum + messageTokens(message), 0));
}

/** About how many tokens a request takes before its first message. */
export function preambleTokens(systemPrompt: string, tools: readonly ToolDeclaration[]): number {
  let tokens = textTokens(systemPrompt);
  for (const tool of tools) {
    if (!known.has(tool)) known.set(tool, textTokens(JSON.stringify(tool)));
    tokens += known.get(tool) as number;
  }
  return tokens;
}

function blockTokens(block: Exclude<Message["content"], string>[number]): number {
  switch (block.type) {
    case "text":
      return textTokens(block.text);
    case "thinking":
      return textTokens(block.thinking);
    case "toolCall":
      return textTokens(block.name) + textTokens(JSON.stringify(block.arguments));
    case "image":
      return IMAGE_TOKENS;
    case "file":
      return fileTokens(block);
  }
}

function fileTokens(file: FileContent): number {
  const bytes = (file.data.length * 3) / 4;
  return isDocument(file) ? Math.min(IMAGE_TOKENS + bytes / 30, MAX_DOCUMENT_TOKENS) : bytes / 3;
}

/** Whether a block is a file of anything but text, whose size can only be guessed. */
function isDocument(block: InputContent): boolean {
  return block.type === "file" && !/^text\/|(json|xml|yaml)(;|$)/i.test(block.mimeType);
}

/** Cuts the middle out of text that is longer than `maxChars`, and says so in its place. */
export function clipText(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  const marker = cutNote(text).length * 2 <= maxChars ? cutNote(text) : "…";
  const half = Math.max(0, Math.floor((maxChars - marker.length) / 2));
  return (text.slice(0, half) + marker + text.slice(text.length - half)).toWellFormed();
}

/** As `clipText`, to a number of tokens. */
export function clipToTokens(text: string, maxTokens: number): string {
  if (textTokens(text) <= maxTokens) return text;
  const marker = textTokens(cutNote(text)) * 2 <= maxTokens ? cutNote(text) : "…";
  const half = (maxTokens - textTokens(marker)) / 2;
  const head = charsWithin(text, half, "start");
  const tail = charsWithin(text, half, "end");
  if (head + tail >= text.length) return text;
  return text.slice(0, head) + marker + text.slice(text.length - tail);
}

function cutNote(text: string): string {
  return `\n[… the middle of these ${text.length} characters was left out …]\n`;
}

/** Whether a message holds an image or a file. */
export function hasMedia({ content }: Pick<Message, "content">): boolean {
  return typeof content !== "string" && content.some(({ type }) => type === "image" || type === "file");
}

/** The message with a marker in place of each image and file. */
export function withoutMedia(message: Message): Message {
  if (message.role === "assistant" || typeof message.content === "string" || !hasMedia(message))
    return message;
  return { ...message, content: message.content.map(asText) };
}

function asText(block: InputContent): TextContent {
  if (block.type === "text") return block;
  const what = block.type === "image" ? "An image" : `The file ${fileLabel(block)}`;
  return { type: "text", text: `[${what} was left out here to save space.]` };
}

/** Fits one batch's results into `maxTokens`. Short ones stay whole, and the long ones share what is left. */
export function fitResults(results: ToolResultMessage[], maxTokens: number): ToolResultMessage[] {
  const sizes = results.map(tokensToFit);
  let left = maxTokens;
  for (const [done, size] of sizes.toSorted((a, b) => a - b).entries()) {
    const share = left / (sizes.length - done);
    if (size > share) return results.map((result) => clipResult(result, share));
    left -= size;
  }
  return results;
}

/** A document is never left out on a guess. If it is too large, the provider says so. */
function tokensToFit(result: ToolResultMessage): number {
  let tokens = messageTokens(result);
  for (const block of result.content) if (isDocument(block)) tokens -= blockTokens(block);
  return tokens;
}

function clipResult(result: ToolResultMessage, maxTokens: number): ToolResultMessage {
  if (tokensToFit(result) <= maxTokens) return result;
  const kept: InputContent[] = [];
  const markers = new Set<string>();
  let left = maxTokens;
  for (const block of result.content) {
    if (block.type === "text") continue;
    const tokens = isDocument(block) ? 0 : blockTokens(block);
    if (left - tokens < maxTokens / 2) {
      markers.add(asText(block).text);
    } else {
      kept.push(block);
      left -= tokens;
    }
  }
  const text = clipToTokens([messageText(result), ...markers].join("\n"), left);
  return { ...result, content: text.trim() ? [{ type: "text", text }, ...kept] : kept };
}
