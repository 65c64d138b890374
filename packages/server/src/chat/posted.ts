import { type Context, type InputContent, InvalidInput, type Session } from "keelson";
import { addresses } from "keelson/core";
import { z } from "zod";
import { isPortable } from "../request.ts";

const PART = z.object({
  type: z.string(),
  text: z.string().optional(),
  url: z.string().optional(),
  filename: z.string().optional(),
  toolCallId: z.string().optional(),
  state: z.string().optional(),
  approval: z
    .object({ id: z.string(), approved: z.boolean().optional(), reason: z.string().optional() })
    .optional(),
});
const MESSAGE = z.object({
  id: z.string(),
  role: z.enum(["user", "assistant"], "expected user or assistant, since only the agent has a system prompt"),
  parts: z.array(PART),
  metadata: z.unknown().optional(),
});

/** What the AI SDK's default transport posts. */
export const CHAT_REQUEST = z.strictObject({
  id: z.string(),
  messages: z.array(MESSAGE).min(1),
  trigger: z.enum(["submit-message", "regenerate-message"]).default("submit-message"),
  messageId: z.string().optional(),
});

/** A message as a client posts it. */
export type PostedMessage = z.output<typeof MESSAGE>;

/** What a user's new message says. @throws InvalidInput if any of it cannot be kept. */
export function toContent({ parts, metadata }: PostedMessage): InputContent[] {
  if (metadata !== undefined && metadata !== null) {
    throw new InvalidInput("The chat route cannot keep a message's metadata. Send the message without it.");
  }
  return toBlocks(parts, (type) => {
    throw new InvalidInput(
      type === "file"
        ? "The chat route takes files only as base64 data URLs, and images only as PNG, JPEG, GIF or WebP. Convert it, or send text."
        : `The chat route cannot keep a part of type ${JSON.stringify(type)}. Send text, images and files only.`,
    );
  });
}

/**
 * What the user said just before the new message that never reached the session, because its request failed. The
 * page still shows it, so the model must see it too. A part that was refused is named and not refused again, or the
 * chat could never go on.
 */
export function unsentContent(
  earlier: readonly PostedMessage[],
  lastSentId: string | undefined,
): InputContent[] {
  const start = earlier.findLastIndex(({ id, role }) => role !== "user" || id === lastSentId) + 1;
  return earlier.slice(start).flatMap(({ parts }) => toBlocks(parts, unsentNote));
}

/** What the model is told of a part that was refused. */
export function unsentNote(type: string): InputContent {
  return { type: "text", text: `[A ${type} part could not be sent.]` };
}

/** The newest of the user's unanswered messages that the session has. */
export async function findLastSent(
  session: Session,
  earlier: readonly PostedMessage[],
  context: Context,
): Promise<string | undefined> {
  for (const { id, role } of earlier.toReversed()) {
    if (role !== "user") break;
    // A message from the history has its entry's id, and one that the client made has the id that it was sent with.
    if ((await session.getValue(addresses.send(id), context)) ?? (await session.getEntry(id, context)))
      return id;
  }
  return undefined;
}

/** A file is never fetched: only one that comes inline is taken. */
function toBlocks(parts: PostedMessage["parts"], unfit: (type: string) => InputContent): InputContent[] {
  return parts.flatMap(({ type, text, url = "", filename }): InputContent | [] => {
    if (type === "text" && text !== undefined) return text ? { type, text } : [];
    const [prefix = "", mimeType = ""] = /^data:([^;,]+)(?:;[ -~]{1,255}?)?;base64,/.exec(url) ?? [];
    const inline = { data: url.slice(prefix.length), mimeType };
    const block = mimeType.startsWith("image/")
      ? ({ type: "image", ...inline } as const)
      : ({ type: "file", ...inline, filename } as const);
    return type === "file" && isPortable(block) ? block : unfit(type);
  });
}
