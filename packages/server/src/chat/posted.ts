import { isDeepStrictEqual } from "node:util";
import {
  type Context,
  type Entry,
  type InputContent,
  InvalidInput,
  type Session,
  type UserMessage,
} from "keelson";
import { addresses } from "keelson/core";
import { toJson } from "keelson/hosting";
import { z } from "zod";
import { isPortable } from "../request.ts";
import { shorten } from "./excerpt.ts";
import { userParts } from "./messages.ts";

const MAX_METADATA_BYTES = 8 * 1024;
const MAX_NAMES_BYTES = 4 * 1024;

const CALL_INFO = z
  .object({
    invocationId: z.string(),
    lane: z.string(),
    asks: z.enum(["approval", "result"]),
    mayDecide: z.boolean(),
  })
  .partial();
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
  output: z.unknown().optional(),
  errorText: z.string().optional(),
  callProviderMetadata: z.object({ keelson: CALL_INFO.optional() }).optional(),
});
const MESSAGE = z.object({
  id: z.string(),
  role: z.enum(["user", "assistant"], "expected user or assistant, since only the agent has a system prompt"),
  parts: z.array(PART),
  metadata: z.unknown().optional(),
});

/** What the AI SDK's default transport posts. Any other field is the application's, for its `authorize`. */
export const CHAT_REQUEST = z.object({
  id: z.string(),
  messages: z.array(MESSAGE).min(1),
  trigger: z.enum(["submit-message", "regenerate-message"]).default("submit-message"),
  messageId: z.string().optional(),
  /** The same in each repeat of one request. */
  requestId: z.string().optional(),
});

export type ChatRequest = z.output<typeof CHAT_REQUEST>;

/** A message as a client posts it. */
export type PostedMessage = z.output<typeof MESSAGE>;

/** What a user's new message says. @throws InvalidInput if any of it cannot be kept. */
export function toContent({ parts }: PostedMessage): InputContent[] {
  return toBlocks(parts, (type) => {
    throw new InvalidInput(
      type === "file"
        ? "The chat route takes files only as base64 data URLs that are not empty, and images only as PNG, JPEG, GIF or WebP. Convert it, or send text."
        : `The chat route cannot keep a part of type ${JSON.stringify(type)}. Send text, images and files only.`,
    );
  });
}

/** What the page keeps with a user's message. @throws InvalidInput if it is too large. */
export function metadataOf({ metadata }: PostedMessage): unknown {
  if (metadata === undefined || metadata === null) return undefined;
  const json = toJson(metadata, "A message's metadata");
  if (Buffer.byteLength(JSON.stringify(json)) <= MAX_METADATA_BYTES) return json;
  throw new InvalidInput("A message's metadata is over 8 KiB. Store it elsewhere, and pass its id.");
}

/** The names of the images in some messages that are sent as one. Those of very many are left out. */
export function imageNamesOf(messages: readonly PostedMessage[]): Record<string, string> | undefined {
  const blocks = messages
    .flatMap(({ parts }) => parts)
    .filter(({ type, text }) => type !== "text" || text !== "");
  const names = blocks.flatMap(({ url, filename }, index) =>
    filename && url?.startsWith("data:image/") ? [[index, filename] as const] : [],
  );
  const fits = names.length > 0 && Buffer.byteLength(JSON.stringify(names)) <= MAX_NAMES_BYTES;
  return fits ? Object.fromEntries(names) : undefined;
}

/**
 * What the user said just before the new message that never reached the session, because its request failed. The
 * page still shows it, so the model must see it too.
 */
export async function findUnsent(
  session: Session,
  unanswered: readonly PostedMessage[],
  context: Context,
): Promise<PostedMessage[]> {
  const unsent = [];
  for (const message of unanswered.toReversed()) {
    if (await isKnown(session, message.id, context)) break;
    unsent.push(message);
  }
  return unsent.reverse();
}

/** A part that was refused is named and not refused again, or the chat could never go on. */
export function unsentContent(unsent: readonly PostedMessage[]): InputContent[] {
  return unsent.flatMap(({ parts }) => toBlocks(parts, unsentNote));
}

/** What the model is told of a part that was refused. */
export function unsentNote(type: string): InputContent {
  return { type: "text", text: `[A ${type} part could not be sent.]` };
}

/** Whether the session has had a message: one of a page's under the id that it was sent with, or another's as an entry. */
export async function isKnown(session: Session, id: string, context: Context): Promise<boolean> {
  return Boolean(
    (await session.getValue(addresses.send(id), context)) ?? (await session.getEntry(id, context)),
  );
}

/**
 * Whether a message is what a page has of an entry, which the history may have given it whole or cut.
 * @param sentWithIt The unsent messages that begin the entry. They are only counted, since a note may stand for a file of theirs.
 */
export function saysTheSame(
  message: PostedMessage,
  sentWithIt: readonly PostedMessage[],
  entry: Entry<"message">,
): boolean {
  const said = unsentContent([message]);
  const start = unsentContent(sentWithIt).length;
  return [entry, shorten(entry)].some((shown) => {
    const parts = z.array(PART).parse(userParts(shown.message as UserMessage));
    return isDeepStrictEqual(said, toBlocks(parts.slice(start), unsentNote));
  });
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
