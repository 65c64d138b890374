import { messageProblem } from "@keelson/session";
import { InvalidInput, type Message, type UserMessage } from "keelson";
import { z } from "zod";

/** What a user message may hold. */
export const userContent = z.custom<UserMessage["content"]>(
  (content) => !messageProblem({ role: "user", content }),
  "Expected text, or a list of text and image blocks",
);

/** A settled message. */
export const messageShape = z.custom<Message>().superRefine((data, check) => {
  const [field, ...words] = messageProblem(data)?.split(" ") ?? [];
  if (field) check.addIssue({ code: "custom", path: [field], message: words.join(" ") });
});

const adapted = z
  .array(
    z.union([
      z.object({ model: z.string(), kind: z.string(), from: z.int(), upTo: z.int().optional() }),
      z.object({ model: z.string(), kind: z.string(), at: z.int(), block: z.int().optional(), key: z.int() }),
    ]),
  )
  .optional();

/** What each type of entry must hold. */
export const entryShape = z.discriminatedUnion("type", [
  z.object({ type: z.literal("message"), message: messageShape, adapted }),
  z.object({
    type: z.literal("compaction"),
    summary: z.string(),
    retainedTail: z.array(messageShape),
    adapted,
  }),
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
