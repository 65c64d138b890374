// A delete is the one command that does not wait in the mailbox. It must work on a session that no worker can open, and
// on one whose worker hangs. So its caller does it, in one transaction, which is never tried again by itself and so
// cannot hit a later session of the same id.
//
// Why nothing undoes it. Each commit names its session's row, which is gone, so the holder stores nothing more and starts
// no effect. A wake finds no need. A worker that had already seen a message for the session may still make it again,
// but then looks whether that message still waits, under a lock that this transaction takes first. So either the
// worker made the session in time for it to be deleted here, or it sees that the message has gone, and discards it.
import { setTimeout as sleep } from "node:timers/promises";
import { CONTENT_TABLES, type Database, storedName } from "@keelson/storage-postgres";
import { type CommandReplies, err, ok, SessionNotFound } from "keelson";
import { WAITING } from "./mailbox.ts";
import { DELETED_REPLY } from "./replies.ts";
import { WAKE_QUEUE } from "./schema.ts";
import type { Signals } from "./signals.ts";

/** A holder that misses the signal finds out within a second. One that takes longer than this has stopped. */
const HOLDER_PATIENCE_MS = 2000;

const FIND = `SELECT EXISTS (SELECT FROM sessions WHERE id = $1)
    OR EXISTS (SELECT FROM commands WHERE session = $1 AND ${WAITING}) AS found,
  EXISTS (SELECT FROM sessions JOIN owners ON owners.id = owner WHERE sessions.id = $1 AND NOT is_dead(owners)) AS held`;

/** A block takes no parameters. In hex, no text can be read as SQL. */
const literal = (text: string) =>
  `convert_from(decode('${Buffer.from(text).toString("hex")}', 'hex'), 'UTF8')`;

/**
 * Each statement sees what was committed while the one before it waited for a lock, as the parts of one would not.
 * A command's row stays, with nothing of the session in it, until its caller has had time to read the reply.
 */
const erasure = (name: string) => `DO $$
DECLARE
  doomed text COLLATE "C" := ${literal(name)};
  wake_head text := ${literal(JSON.stringify({ session: name }).slice(0, -1))};
  gone bigint;
BEGIN
  UPDATE commands SET session = '', code_points = '{}', body = NULL, reply = '${DELETED_REPLY}', replied_at = now()
    WHERE session = doomed;
  DELETE FROM sessions WHERE id = doomed RETURNING number INTO gone;
  ${CONTENT_TABLES.map((table) => `DELETE FROM ${table} WHERE session = gone;`).join("\n")}
  DELETE FROM job WHERE name = '${WAKE_QUEUE}' AND starts_with(data ->> 'wake', wake_head);
  DELETE FROM archive WHERE name = '${WAKE_QUEUE}' AND starts_with(data ->> 'wake', wake_head);
END $$`;

/** Deletes a session with its commands and its wakes, whoever holds it, and waits a moment for that holder to stop. */
export async function eraseSession(
  database: Database,
  signals: Signals,
  sessionId: string,
): Promise<CommandReplies["delete"]> {
  const name = storedName(sessionId);
  const [before] = await database.queryPatiently<{ found: boolean; held: boolean }>(FIND, [name]);
  // Even with no session there may be replies, which `repo.delete` has left.
  await database.query(erasure(name));
  if (!before?.found) return err(new SessionNotFound(sessionId));

  const left = new AbortController();
  const hear = (subject: string) => subject === name && left.abort();
  signals.on("left", hear).send("deleted", name);
  if (before.held) await sleep(HOLDER_PATIENCE_MS, undefined, { signal: left.signal }).catch(() => {});
  signals.off("left", hear);
  return ok({ deleted: true });
}

/** Those of an owner's sessions that have been deleted. Nothing else takes one from a lease that lasts. */
export async function deletedAmong(
  database: Database,
  owner: string,
  sessions: readonly string[],
): Promise<string[]> {
  const text = `SELECT name FROM unnest($2::text[]) claimed (name) WHERE EXISTS (SELECT FROM owners WHERE id = $1)
    AND (SELECT owner FROM sessions WHERE id = name) IS DISTINCT FROM $1`;
  return (await database.query<{ name: string }>(text, [owner, sessions])).map(({ name }) => name);
}
