// The mailbox keeps a reply for an hour, in case its caller is slow to collect it, and some replies quote the session.
// So a redaction takes those quotes out. The rows stay, and their callers still learn what became of their commands.
import { type Database, postgresStore, storedName } from "@keelson/storage-postgres";
import type { AbortRequest, ApprovalDecision, QueuedItem } from "keelson";
import { Mailbox } from "./mailbox.ts";

const REDACTED = "[redacted]";

/** For a program that is no node, once it has redacted an entry itself: does what a worker would have done besides. */
export async function redactMailbox(url: string, sessionId: string, entryId: string): Promise<void> {
  const store = await postgresStore(url, { create: false });
  try {
    if (await new Mailbox(store.database).exists()) await redactReplies(store.database, sessionId, entryId);
  } finally {
    await store.close();
  }
}

/** Takes what could be a copy of the entry out of the session's old replies, and out of the offers that have lapsed. */
export async function redactReplies(database: Database, sessionId: string, entryId: string): Promise<void> {
  const session = storedName(sessionId);
  const rows = await database.query<{ number: number; reply: string }>(
    `WITH lapsed AS (UPDATE commands SET body = NULL WHERE session = $1 AND reply IS NULL AND replied_at <= now())
      SELECT number, reply FROM commands WHERE session = $1 AND reply IS NOT NULL AND kind IN ('abort', 'approve', 'deny')`,
    [session],
  );
  for (const { number, reply } of rows) {
    const parsed = JSON.parse(reply);
    const edited = parsed.ok
      ? JSON.stringify({ ...parsed, value: withoutQuotes(parsed.value, entryId) })
      : reply;
    if (edited !== reply)
      await database.query("UPDATE commands SET reply = $2 WHERE number = $1", [number, edited]);
  }
}

/** A decision does not name its call, nor a subagent the entry of its task, so all of those lose their words. */
function withoutQuotes(value: AbortRequest | ApprovalDecision, entryId: string): object {
  if ("decision" in value) return { ...value, args: undefined, reason: undefined };
  const edit = (item: QueuedItem) =>
    item.entryId === entryId ? { ...item, message: { ...item.message, content: REDACTED } } : item;
  const { drained, background } = value;
  return {
    ...value,
    drained: drained && { steer: drained.steer.map(edit), followUp: drained.followUp.map(edit) },
    background: background?.map((child) => ({ ...child, task: REDACTED })),
  };
}
