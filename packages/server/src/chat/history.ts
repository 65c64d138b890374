import { type Context, type Entry, MAIN_LANE, type Session } from "keelson";
import { addresses } from "keelson/core";
import { excerptOf } from "./excerpt.ts";
import { readTip, walkBack } from "./head.ts";
import { toUiMessages, type UiMessage } from "./messages.ts";
import { goesBy } from "./page-data.ts";

const QUEUED = { keelson: { queued: true } };

/** A queued message, as the entry that it is to become. */
type Queued = Entry<"message"> & { readonly sendId: string | undefined };

/** The messages that wait for a chat's open run, newest first. */
export async function readQueued(session: Session, context: Context): Promise<Queued[]> {
  const items = await session.scanValues(addresses.inboxItem(MAIN_LANE), context);
  return items
    .flatMap(({ seq, value: item }) => {
      if (item.kind !== "followUp" && item.kind !== "steer") return [];
      const { entryId: id, sendId, body } = item;
      return { ...body, id, sendId, seq, parentId: null, timestamp: body.message.timestamp };
    })
    .sort((a, b) => b.seq - a.seq);
}

/** When anything in a session was last redacted, or 0. */
export async function readRedactedAt(session: Session, context: Context): Promise<number> {
  return (await session.getValue(addresses.redactedAt, context)) ?? 0;
}

/**
 * The last `limit` entries of a chat, and its queued messages. A page that has the user's message `from` gets nothing
 * before it, unless a redaction is as late as that message, for then what the page has may be out of date.
 */
export async function readHistory(
  session: Session,
  { limit, from }: { readonly limit: number; readonly from?: string },
  context: Context,
): Promise<UiMessage[]> {
  const redactedAt = from === undefined ? 0 : await readRedactedAt(session, context);
  // In this order a message that leaves the queue meanwhile is read twice. In the other it would be missed.
  const queued = await excerptOf(await readQueued(session, context));
  const { tipId, open } = await readTip(session, context);
  const entries = tipId
    ? await excerptOf(backTo(from, redactedAt, walkBack(session, tipId, context, limit)))
    : [];

  const placed = new Set(entries.map(({ id }) => id));
  const waiting = toUiMessages(queued.filter(({ id }) => !placed.has(id))).map((message) => ({
    ...message,
    parts: message.parts.map((part) => ({ ...part, providerMetadata: QUEUED })),
  }));
  const messages = toUiMessages(entries);
  // The answer that is being written stays last, because the AI SDK sends the decisions of no other message by itself.
  const isWriting = open?.kind === "run" && messages.at(-1)?.role === "assistant";
  return messages.toSpliced(messages.length - (isWriting ? 1 : 0), 0, ...waiting);
}

async function* backTo(id: string | undefined, redactedAt: number, newestFirst: AsyncIterable<Entry>) {
  for await (const entry of newestFirst) {
    yield entry;
    if (id !== undefined && entry.type === "message" && goesBy(entry, id) && entry.timestamp > redactedAt)
      return;
  }
}
