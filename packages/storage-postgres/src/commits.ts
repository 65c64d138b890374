// How the server stores a commit. Format 1 had functions of the same names, with other arguments. A migrated store
// keeps those, so that a 0.1.0 process which calls them is told to upgrade.
import { PENDING_NAMESPACE } from "@keelson/session";
import { PLACE_LENGTH, REFUSED } from "./schema.ts";

/** `writes` and `jsons` are those of a `WriteBatch`. */
export const COMMITS = `
CREATE FUNCTION apply_writes(target bigint, writes json, jsons text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE w record;
BEGIN
  FOR w IN SELECT * FROM ROWS FROM (
    json_to_recordset(writes) AS (
      kind text, seq bigint, id text, parent_id text, type text, custom_type text,
      namespace text, key text, address text, place text),
    string_to_table(jsons, E'\\n')
  ) AS write (kind, seq, id, parent_id, type, custom_type, namespace, key, address, place, json) LOOP
    CASE w.kind
    WHEN 'set' THEN
      INSERT INTO session_values VALUES (target, w.seq, w.namespace, w.key, w.address, w.json)
        ON CONFLICT (session, namespace, key) DO UPDATE SET seq = excluded.seq, json = excluded.json;
      IF w.place IS NOT NULL THEN
        INSERT INTO index_rows
          VALUES (target, w.key, left(w.place, ${PLACE_LENGTH}), substr(w.place, ${PLACE_LENGTH + 1}), w.json)
          ON CONFLICT (session, place, key) DO UPDATE SET json = excluded.json;
      END IF;
    WHEN 'delete' THEN
      DELETE FROM session_values WHERE session = target AND namespace = w.namespace AND key = w.key;
      IF w.place IS NOT NULL THEN
        DELETE FROM index_rows WHERE session = target AND place = left(w.place, ${PLACE_LENGTH}) AND key = w.key;
      END IF;
    WHEN 'append' THEN
      INSERT INTO list_items VALUES (target, w.seq, w.namespace, w.key, w.address, w.json);
    WHEN 'deleteList' THEN
      DELETE FROM list_items WHERE session = target AND namespace = w.namespace AND key = w.key;
    WHEN 'usage' THEN
      INSERT INTO usage VALUES (target, w.seq, w.id, w.json) ON CONFLICT DO NOTHING;
      IF NOT FOUND THEN RAISE 'usage row % already exists', to_json(w.id) USING ERRCODE = '${REFUSED}'; END IF;
    WHEN 'entry' THEN
      IF w.parent_id IS NOT NULL AND NOT EXISTS (SELECT FROM entries WHERE session = target AND id = w.parent_id) THEN
        RAISE 'the parent % of entry % does not exist', to_json(w.parent_id), to_json(w.id)
          USING ERRCODE = '${REFUSED}';
      END IF;
      INSERT INTO entries VALUES (target, w.seq, w.id, w.parent_id, w.type, w.custom_type, w.json)
        ON CONFLICT DO NOTHING;
      IF NOT FOUND THEN RAISE 'entry % already exists', to_json(w.id) USING ERRCODE = '${REFUSED}'; END IF;
    END CASE;
  END LOOP;
END $$;

-- False, with nothing written, unless the caller still holds the session and knows its last commit.
CREATE FUNCTION commit_writes(
  target bigint, holder uuid, held_claim bigint, seq_before bigint, seq_after bigint, writes json, jsons text,
  marks boolean, is_activity boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  UPDATE sessions SET last_seq = seq_after
    WHERE number = target AND owner IS NOT DISTINCT FROM holder AND claim = held_claim AND last_seq = seq_before
      AND EXISTS (SELECT FROM owners WHERE id = holder);
  IF NOT FOUND THEN RETURN false; END IF;
  PERFORM apply_writes(target, writes, jsons);
  IF marks THEN
    UPDATE sessions SET pending = NOT pending WHERE number = target
      AND pending <> EXISTS (SELECT FROM session_values WHERE session = target AND namespace = '${PENDING_NAMESPACE}');
  END IF;
  IF marks OR is_activity THEN PERFORM restate(target, is_activity); END IF;
  RETURN true;
END $$;

CREATE FUNCTION release_session(target bigint, holder uuid, held_claim bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  UPDATE sessions SET owner = NULL, claim = NULL
    WHERE number = target AND owner IS NOT DISTINCT FROM holder AND claim = held_claim;
END $$;`;
