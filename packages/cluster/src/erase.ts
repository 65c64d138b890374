// A delete is the one command that does not wait in the mailbox. It must work on a session that no worker can open, and
// on one whose worker hangs. So its caller does it, in one transaction, which is never tried again by itself and so
// cannot hit a later session of the same id.
//
// Why nothing undoes it. Each commit names its session's row, which is gone, so the holder stores nothing more and starts
// no effect. A wake finds no need. A worker that had already seen a message for the session may still make it again,
// but then looks whether that message still waits, under a lock that the delete takes before it deletes. So either the
// worker made the session in time for it to be deleted here, or it sees that the message has gone, and discards it.
import { setTimeout as sleep } from "node:timers/promises";
import { type Database, type PostgresStore, storedName, WAITING } from "@keelson/storage-postgres";
import { type CommandReplies, err, ok, SessionNotFound } from "keelson";
import type { Signals } from "./signals.ts";

/** A holder that misses the signal finds out within a second. One that takes longer than this has stopped. */
const HOLDER_PATIENCE_MS = 2000;

/** Deletes a session with its commands and its wakes, whoever holds it, and waits a moment for that holder to stop. */
export async function eraseSession(
  store: PostgresStore,
  signals: Signals,
  sessionId: string,
): Promise<CommandReplies["delete"]> {
  const outcome = await store.forceDelete(sessionId);
  if (outcome === "missing") return err(new SessionNotFound(sessionId));

  const name = storedName(sessionId);
  const left = new AbortController();
  const hear = (subject: string) => subject === name && left.abort();
  signals.on("left", hear).send("deleted", name);
  if (outcome === "evicted")
    await sleep(HOLDER_PATIENCE_MS, undefined, { signal: left.signal }).catch(() => {});
  signals.off("left", hear);
  return ok({ deleted: true });
}

/** Nothing but a delete takes a session from a lease that lasts. */
const LOOK_IN = `SELECT name AS session, EXISTS (SELECT FROM commands WHERE session = name AND ${WAITING}) AS "hasMail",
    EXISTS (SELECT FROM owners WHERE id = $1) AND (SELECT owner FROM sessions WHERE id = name) IS DISTINCT FROM $1 AS "isGone"
  FROM unnest($2::text[]) claimed (name)`;

/** Those of an owner's sessions that have a command that waits, or that have been deleted. */
export function newsOf(database: Database, owner: string | undefined, sessions: readonly string[]) {
  type News = { session: string; hasMail: boolean; isGone: boolean };
  return database.query<News>(`SELECT * FROM (${LOOK_IN}) news WHERE "hasMail" OR "isGone"`, [
    owner ?? null,
    sessions,
  ]);
}

/** Whether a session that this owner had claimed has been deleted. */
export async function isDeleted(
  database: Database,
  owner: string | undefined,
  session: string,
): Promise<boolean> {
  return (await newsOf(database, owner, [session])).some(({ isGone }) => isGone);
}
