// A delete is the one command that does not wait in the mailbox. It must work on a session that no worker can open, and
// on one whose worker hangs. So its caller does it, in one transaction, which is never tried again by itself and so
// cannot hit a later session of the same id.
//
// Why nothing undoes it. Each commit names its session's row, which is gone, so the holder stores nothing more and starts
// no effect. A wake finds no need. A worker that had already seen a message for the session may still make it again,
// but then looks whether that message still waits, under a lock that the delete takes before it deletes. So either the
// worker made the session in time for it to be deleted here, or it sees that the message has gone, and discards it.
import { storedName } from "@keelson/storage-postgres";
import { type CommandReplies, err, ok, SessionNotFound } from "keelson";
import type { Sessions } from "./backend.ts";
import type { Node } from "./node.ts";

/** A holder that misses the signal finds out within a second. One that takes longer than this has stopped. */
const HOLDER_PATIENCE_MS = 2000;

/** Deletes a session with its commands and its wakes, whoever holds it, and waits a moment for that holder to stop. */
export async function eraseSession(
  { store, signals, clock }: Pick<Node, "store" | "signals" | "clock">,
  sessionId: string,
): Promise<CommandReplies["delete"]> {
  const outcome = await store.forceDelete(sessionId);
  if (outcome === "missing") return err(new SessionNotFound(sessionId));

  const name = storedName(sessionId);
  await new Promise<void>((resolve) => {
    const hear = (subject: string) => subject === name && stopWaiting();
    const stopWaiting = () => {
      cancel();
      signals.off("left", hear);
      resolve();
    };
    const cancel = clock.setTimer(stopWaiting, HOLDER_PATIENCE_MS);
    signals.on("left", hear).send("deleted", name);
    if (outcome !== "evicted") stopWaiting();
  });
  return ok({ deleted: true });
}

/** Whether a session that this owner had claimed has been deleted. */
export async function isDeleted(
  sessions: Sessions,
  owner: string | undefined,
  session: string,
): Promise<boolean> {
  return (await sessions.newsOf(owner, [session])).some(({ isGone }) => isGone);
}
