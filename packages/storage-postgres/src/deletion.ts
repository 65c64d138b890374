// Every kind of delete is one call of one function, so a kill leaves the session whole or gone.
//
// A cluster's mailbox and its wakes name and quote the session too. Whoever deletes may be no node of that cluster, so
// it is the store that clears them. A command's row stays, with nothing of the session in it, until its caller has had
// time to read the reply.
//
// Each statement of the function sees what was committed while the one before it waited for a lock. The session's row
// is locked first, so no command has an effect after the commands are ended. They are ended before the session is
// deleted by its id, so a session that one of them has made meanwhile goes too.

/** Takes the place of any reply in a cluster's mailbox once the command's session is deleted. */
export const DELETED_REPLY = "deleted";

/** The commands that are still to be applied. Before there is a reply, `replied_at` can only be when an offer lapses. */
export const WAITING = "reply IS NULL AND (replied_at IS NULL OR replied_at > now())";

/** The session that a cluster's wake is for. The cluster indexes this. */
export const SESSION_OF_WAKE = "((data ->> 'wake')::json ->> 'session')";

/**
 * - `delete` also ends the commands that wait.
 * - `prune` leaves the session if one waits. One that comes later begins a new session.
 * - `discard` leaves the cluster's rows, whose callers are still to hear why the session was not made.
 */
export type DeletionKind = "delete" | "prune" | "discard";

/** `evicted` is `deleted`, from under a live holder. `called` has a command that waits, and `lost` another holder. */
export type DeletionOutcome = "deleted" | "evicted" | "missing" | "called" | "lost";

/** The tables whose rows belong to a session, whose number is in their column `session`. */
const CONTENT_TABLES = ["entries", "usage", "session_values", "list_items", "index_rows", "standings"];

const END_COMMANDS = `UPDATE commands SET session = '', code_points = '{}', body = NULL, reply = '${DELETED_REPLY}',
      replied_at = now() WHERE session = doomed`;

/** With no `holder`, it deletes whoever holds the session. Format 1 had no such function. */
export const DELETION = `
CREATE FUNCTION delete_session(doomed text, deletion text, holder uuid, held_claim bigint)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  is_clustered boolean := deletion <> 'discard' AND to_regclass('commands') IS NOT NULL;
  was_called boolean := false;
  held_by uuid;
  gone bigint;
BEGIN
  PERFORM FROM sessions WHERE id = doomed AND (holder IS NULL OR (owner = holder AND claim = held_claim)) FOR UPDATE;
  IF NOT FOUND AND holder IS NOT NULL THEN RETURN 'lost'; END IF;
  IF is_clustered THEN
    was_called := EXISTS (SELECT FROM commands WHERE session = doomed AND ${WAITING});
    IF was_called AND deletion = 'prune' THEN RETURN 'called'; END IF;
    ${END_COMMANDS} AND reply IS NULL AND (deletion = 'delete' OR NOT (${WAITING}));
  END IF;
  DELETE FROM sessions WHERE id = doomed RETURNING number, owner INTO gone, held_by;
  ${CONTENT_TABLES.map((table) => `DELETE FROM ${table} WHERE session = gone;`).join("\n  ")}
  IF is_clustered THEN
    DELETE FROM job WHERE name = 'wakes' AND ${SESSION_OF_WAKE} = doomed;
    DELETE FROM archive WHERE name = 'wakes' AND ${SESSION_OF_WAKE} = doomed;
    -- Last, since the holder can reply until this commits.
    ${END_COMMANDS} AND reply IS NOT NULL;
  END IF;
  RETURN CASE WHEN gone IS NULL AND NOT was_called THEN 'missing'
    WHEN holder IS NULL AND EXISTS (SELECT FROM owners WHERE id = held_by AND NOT is_dead(owners)) THEN 'evicted'
    ELSE 'deleted' END;
END $$;`;
