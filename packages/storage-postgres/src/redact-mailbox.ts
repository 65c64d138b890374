// A cluster's mailbox keeps a reply for an hour, in case its caller is slow to collect it, and some replies quote the
// session. Whoever redacts may be no node of that cluster, so it is the store that takes those quotes out. The rows
// stay, and their callers still learn what became of their commands.
import type { Database } from "./database.ts";
import { storedName } from "./names.ts";

/** An offer that has lapsed is never applied, so its body goes too. */
const QUOTING_REPLIES = `WITH lapsed AS (
    UPDATE commands SET body = NULL WHERE session = $1 AND reply IS NULL AND replied_at <= now())
  SELECT number, reply FROM commands WHERE session = $1 AND reply IS NOT NULL AND kind IN ('abort', 'approve', 'deny')`;

/** A delete may have taken the row from its session meanwhile. */
const EDIT_REPLY = "UPDATE commands SET reply = $3 WHERE session = $1 AND number = $2";

/** Takes all that could be a copy of an entry out of a session's old commands, if a cluster has ever run on the store. */
export async function redactMailbox({ queryPatiently: sql }: Database, sessionId: string): Promise<void> {
  if ((await sql("SELECT WHERE to_regclass('commands') IS NOT NULL", [])).length === 0) return;
  const session = storedName(sessionId);
  for (const { number, reply } of await sql<{ number: number; reply: string }>(QUOTING_REPLIES, [session])) {
    const edited = JSON.stringify(JSON.parse(reply), withoutQuotes);
    if (edited !== reply) await sql(EDIT_REPLY, [session, number, edited]);
  }
}

/** A decision has `args` and a `reason`. An abort has each drained message's `content`, and each subagent's `task`. */
function withoutQuotes(field: string, value: unknown): unknown {
  if (field === "args" || field === "reason") return undefined;
  return field === "content" || field === "task" ? "[redacted]" : value;
}
