// What one of the common providers would refuse in a single message, and what is sent in its place.
import type { InputContent, TextContent, ToolResultMessage, UserMessage } from "@keelson/session";
import type { Model } from "../models.ts";
import { fileLabel } from "./files.ts";

/** Goes before a history that starts with a response. */
export const OPENING = "(The conversation begins.)";

/** Goes after a response that nobody answered, when the model is asked again. */
export const GO_ON = "(Continue.)";

/** A message that stands where providers require the user to speak. */
export function userNote(text: string, timestamp: number): UserMessage {
  return { role: "user", content: [note(text)], timestamp };
}

/** Whether text is more than white space. */
export function saysSomething(text: string): boolean {
  return /\S/.test(text);
}

/** A user's message as it can be sent, unless it says nothing. */
export function repairPrompt(message: UserMessage, model: Model): UserMessage | undefined {
  if (typeof message.content === "string") return saysSomething(message.content) ? message : undefined;
  const content = repairBlocks(message.content, model);
  if (content.length === 0) return undefined;
  return content === message.content ? message : { ...message, content };
}

/** A result as it can be sent. */
export function repairResult(result: ToolResultMessage, model: Model): ToolResultMessage {
  const content = repairBlocks(result.content, model);
  if (content.length === 0) return { ...result, content: [note("(no output)")] };
  // An error may hold only text. A screenshot of the failure is worth more than the flag, so words replace that.
  if (result.isError && content.some(({ type }) => type !== "text"))
    return { ...result, isError: false, content: [note("This call failed.\n"), ...content] };
  return content === result.content ? result : { ...result, content };
}

function repairBlocks(blocks: readonly InputContent[], model: Model): readonly InputContent[] {
  if (blocks.every((block) => repairBlock(block, model) === block)) return blocks;
  return blocks.flatMap((block) => repairBlock(block, model) ?? []);
}

function repairBlock(block: InputContent, model: Model): InputContent | undefined {
  if (block.type === "text") return saysSomething(block.text) ? block : undefined;
  if (block.type === "image") return block.data ? block : note("[An image here was empty.]");
  if (!block.data) return note(`[The file ${fileLabel(block)} was empty.]`);
  if (model.takesFiles) return block;
  return note(`[The file ${fileLabel(block)} was left out here, because this model takes no files.]`);
}

function note(text: string): TextContent {
  return { type: "text", text };
}
