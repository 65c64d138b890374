// How the server stores commits. Format 1 had an `apply_writes` and a `commit_writes` for one session at a time. A
// migrated store keeps those, so that a 0.1.0 process which calls them is told to upgrade.
import { PENDING_NAMESPACE } from "@keelson/session";
import { callRows, HINTS_FOLLOW, SEND_HINT } from "./gather.ts";
import { entryWithId, PLACE_LENGTH, REFUSED } from "./schema.ts";

const PLACE = `left(place, ${PLACE_LENGTH})`;

/** Each row is looked up by itself, since the plan of a join would depend on how large the table was when it was made. */
const deleting = (
  table: string,
  kind: string,
  condition: string,
) => `DELETE FROM ${table} WHERE ctid = ANY (ARRAY(
      SELECT found.ctid FROM given, LATERAL (
        SELECT ctid FROM ${table} kept WHERE kept.session = target AND kept.key = given.key AND ${condition} OFFSET 0) found
      WHERE ${kind}))`;

/**
 * Takes the `WriteBatch` of each of some sessions. The parts of the statement all see the tables as they were before it,
 * which is why a batch leaves out the writes that it supersedes.
 */
const APPLY = `
CREATE FUNCTION apply_batches(targets bigint[], writes json[], jsons text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE refusal text;
BEGIN
  WITH given AS MATERIALIZED (
    SELECT target, write.* FROM unnest(targets, writes, jsons) batch (target, columns, lines), ROWS FROM (
      json_to_recordset(columns) AS (kind text, seq bigint, id text, parent_id text, seeks_parent boolean, type text,
        custom_type text, namespace text, key text, address text, place text),
      string_to_table(lines, E'\\n')
    ) write (kind, seq, id, parent_id, seeks_parent, type, custom_type, namespace, key, address, place, json)),
  set_values AS (
    INSERT INTO session_values SELECT target, seq, namespace, key, address, json FROM given WHERE kind = 'set'
      ON CONFLICT (session, namespace, key) DO UPDATE SET seq = excluded.seq, json = excluded.json),
  set_rows AS (
    INSERT INTO index_rows SELECT target, key, ${PLACE}, substr(place, ${PLACE_LENGTH + 1}), json FROM given
      WHERE kind = 'set' AND place IS NOT NULL
      ON CONFLICT (session, place, key) DO UPDATE SET json = excluded.json),
  appended AS (
    INSERT INTO list_items SELECT target, seq, namespace, key, address, json FROM given WHERE kind = 'append'),
  deleted_values AS (${deleting("session_values", "kind = 'delete'", "kept.namespace = given.namespace")}),
  deleted_rows AS (${deleting("index_rows", "kind = 'delete' AND place IS NOT NULL", `kept.place = left(given.place, ${PLACE_LENGTH})`)}),
  deleted_lists AS (${deleting("list_items", "kind = 'deleteList'", "kept.namespace = given.namespace")}),
  new_usage AS (
    INSERT INTO usage SELECT target, seq, id, json FROM given WHERE kind = 'usage'
      ON CONFLICT DO NOTHING RETURNING session, seq),
  new_entries AS (
    INSERT INTO entries SELECT target, seq, id, parent_id, type, custom_type, json FROM given WHERE kind = 'entry'
      ON CONFLICT DO NOTHING RETURNING session, seq)
  SELECT reason INTO refusal FROM (
    SELECT CASE
      WHEN seeks_parent AND (SELECT true ${entryWithId("given.parent_id")}) IS NULL
        THEN format('the parent %s of entry %s does not exist', to_json(parent_id), to_json(id))
      WHEN (target, seq) NOT IN (TABLE new_entries UNION ALL TABLE new_usage)
        THEN format('%s %s already exists', replace(kind, 'usage', 'usage row'), to_json(id))
      END FROM given WHERE kind IN ('entry', 'usage') OFFSET 0) checked (reason)
    WHERE reason IS NOT NULL LIMIT 1;
  IF refusal IS NOT NULL THEN RAISE '%', refusal USING ERRCODE = '${REFUSED}'; END IF;
END $$;`;

const COMMIT_CALLS = callRows(
  `target bigint, holder uuid, held_claim bigint, seq_before bigint, seq_after bigint, writes json, jsons text,
    marks boolean, is_activity boolean, hint text`,
  "given",
);

/** A call is answered, and anything of it written, only if its writer still holds the session and knows its last commit. */
const COMMIT = `
CREATE PROCEDURE commit_batches(given json, flushes boolean, OUT answers json) LANGUAGE plpgsql AS $$
DECLARE
  asked record;
  stored bigint[] := '{}'; targets bigint[]; writes json[]; jsons text[]; marked bigint[]; active bigint[]; hints text[];
BEGIN
  IF NOT flushes THEN SET LOCAL synchronous_commit = off; END IF;
  FOR asked IN SELECT * FROM ${COMMIT_CALLS} LOOP
    UPDATE sessions SET last_seq = asked.seq_after
      WHERE number = asked.target AND owner IS NOT DISTINCT FROM asked.holder AND claim = asked.held_claim
        AND last_seq = asked.seq_before AND EXISTS (SELECT FROM owners WHERE id = asked.holder);
    CONTINUE WHEN NOT FOUND;
    stored := stored || asked.ordinality;
    targets := targets || asked.target;
    writes := writes || asked.writes;
    jsons := jsons || asked.jsons;
    IF asked.marks THEN marked := marked || asked.target; END IF;
    IF asked.is_activity THEN active := active || asked.target; END IF;
    IF asked.hint IS NOT NULL THEN hints := hints || asked.hint; END IF;
  END LOOP;
  PERFORM apply_batches(targets, writes, jsons);
  IF marked IS NOT NULL THEN
    UPDATE sessions SET pending = NOT pending WHERE number = ANY (marked) AND pending <> EXISTS (
      SELECT FROM session_values WHERE session = number AND namespace = '${PENDING_NAMESPACE}' OFFSET 0);
  END IF;
  IF marked || active IS NOT NULL THEN PERFORM restate(marked || active, active); END IF;
  SELECT coalesce(json_agg(held), '[]') INTO answers FROM (SELECT unnest(stored) AS call) held;
  IF hints IS NULL THEN RETURN; END IF;
  ${HINTS_FOLLOW};
  PERFORM ${SEND_HINT} FROM unnest(hints) hint;
END $$;`;

const RELEASE = `
CREATE FUNCTION release_session(target bigint, holder uuid, held_claim bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  UPDATE sessions SET owner = NULL, claim = NULL
    WHERE number = target AND owner IS NOT DISTINCT FROM holder AND claim = held_claim;
END $$;`;

/** What a writer calls. */
export const COMMITS = APPLY + COMMIT + RELEASE;
