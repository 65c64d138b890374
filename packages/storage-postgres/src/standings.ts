// What a listing says of each session. It is a table beside `sessions`, for two reasons. Every commit changes a
// session's own row, which stays cheap only while no indexed column changes with it. And adding a column would make the
// migration wait for every reader.
import { LAST_RUN_FAILED, type Mark, STATUS_MARKS } from "@keelson/session";
import { INDEXED_LENGTH } from "./schema.ts";

/** The indexed part of an id's code points. */
export const head = (codePoints: string) => `(${codePoints})[1:${INDEXED_LENGTH}]`;

/** A time as Unix milliseconds. */
export const unixMs = (time: string) => `floor(extract(epoch FROM ${time}) * 1000)::bigint`;

/** Marks are plain ASCII constants, so they can stand in a statement's text. */
const holds = ({ namespace, key }: Mark) => `EXISTS (SELECT FROM session_values
      WHERE session = target AND namespace = '${namespace}' AND key >= '${key}' AND key < '${key}' || chr(1114111) OFFSET 0)`;

/** A listing reads a page of each standing that it takes, so two indexes serve every filter and order. */
export const STANDINGS = `
CREATE TABLE standings (
  session     bigint PRIMARY KEY,
  code_points integer[] NOT NULL,
  created_at  bigint NOT NULL,
  active_at   bigint NOT NULL,
  pending     boolean NOT NULL DEFAULT false,
  status      text COLLATE "C" NOT NULL DEFAULT 'idle',
  failed      boolean NOT NULL DEFAULT false
);
CREATE INDEX standings_by_id ON standings (pending, status, failed, (${head("code_points")}));
CREATE INDEX standings_by_activity ON standings (pending, status, failed, active_at, (${head("code_points")}));

-- Follows the commits of these sessions. Those in \`active\` have their time moved too.
CREATE FUNCTION restate(targets bigint[], active bigint[]) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  UPDATE standings SET pending = is_pending, status = new_status, failed = has_failed,
      active_at = CASE WHEN target = ANY (active) THEN ${unixMs("clock_timestamp()")} ELSE active_at END
    FROM (SELECT number AS target, pending AS is_pending FROM sessions WHERE number = ANY (targets) OFFSET 0) changed,
      LATERAL (SELECT ${holds(LAST_RUN_FAILED)} AS has_failed, CASE WHEN NOT is_pending THEN 'idle'
        ${STATUS_MARKS.map(([status, mark]) => `WHEN ${holds(mark)} THEN '${status}'`).join("\n        ")}
        ELSE 'idle' END AS new_status OFFSET 0) marks
    WHERE session = ANY (targets) AND session = target
      AND (target = ANY (active) OR (pending, status, failed) <> (is_pending, new_status, has_failed));
END $$;

CREATE FUNCTION add_standing() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO standings VALUES (NEW.number, NEW.code_points, ${unixMs("NEW.created_at")}, ${unixMs("NEW.created_at")});
  -- An import has its values before it has its row.
  IF NEW.last_seq > 0 THEN PERFORM restate(ARRAY[NEW.number], ARRAY[NEW.number]); END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER add_standing AFTER INSERT ON sessions FOR EACH ROW EXECUTE FUNCTION add_standing();`;
