import { InvalidInput } from "keelson";
import { z } from "zod";

const text = z.object({ type: z.literal("text"), text: z.string() });
const image = z.object({ type: z.literal("image"), data: z.string(), mimeType: z.string() });
const thinking = z.object({ type: z.literal("thinking"), thinking: z.string() });
const toolCall = z.object({
  type: z.literal("toolCall"),
  id: z.string(),
  name: z.string(),
  arguments: z.looseObject({}),
});
const blocks = z.array(z.discriminatedUnion("type", [text, image]));

/** What a user message may hold. */
export const userContent = z.union([z.string(), blocks], "Expected text, or a list of text and image blocks");

/** The parts of a message that a request to a model is built from. */
export const messageShape = z.discriminatedUnion("role", [
  z.object({ role: z.literal("user"), content: userContent }),
  z.object({
    role: z.literal("assistant"),
    content: z.array(z.discriminatedUnion("type", [text, thinking, toolCall])),
    api: z.string(),
    provider: z.string(),
    model: z.string(),
    stopReason: z.enum(["stop", "length", "toolUse", "error", "aborted", "deferred"]),
  }),
  z.object({
    role: z.literal("toolResult"),
    toolCallId: z.string(),
    toolName: z.string(),
    content: blocks,
    isError: z.boolean(),
  }),
]);

/** What each type of entry must hold. */
export const entryShape = z.discriminatedUnion("type", [
  z.object({ type: z.literal("message"), message: messageShape }),
  z.object({ type: z.literal("compaction"), summary: z.string(), retainedTail: z.array(messageShape) }),
  z.object({ type: z.literal("branch_summary"), summary: z.string() }),
  z.object({ type: z.literal("custom"), customType: z.string().min(1) }),
]);

/** The first way in which data does not fit a shape, if there is one. */
export function misfit(shape: z.ZodType, data: unknown): string | undefined {
  const issue = shape.safeParse(data).error?.issues[0];
  return issue && [issue.path.join("."), issue.message].filter(Boolean).join(": ");
}

/**
 * Returns the data itself, with the fields that the shape does not name.
 * @throws InvalidInput if it does not fit.
 */
export function conform<T>(shape: z.ZodType<T>, data: unknown, what: string): T {
  const problem = misfit(shape, data);
  if (problem) throw new InvalidInput(`The ${what} is malformed (${problem}). Mend that line.`);
  return data as T;
}
