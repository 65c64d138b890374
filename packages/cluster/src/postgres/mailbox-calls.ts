// What the server does for the mailbox. Each of these serves a group of calls in one round trip.
import { callRows, HINTS_FOLLOW, SEND_HINT, WAITING } from "@keelson/storage-postgres";

/** A former owner neither takes nor answers. */
export const HOLDS =
  "EXISTS (SELECT FROM sessions JOIN owners ON owners.id = owner WHERE sessions.id = target AND owner = holder)";

const POSTS = callRows(
  `target text, spelling integer[], new_kind text, new_body text, lapses_in_ms integer, tried_at bigint, tried_in bigint,
    hint text`,
  "given",
);

/**
 * Each kind of command is counted apart, so that a flood of messages or signals cannot keep an abort out.
 * Nodes that insert at the same moment can each pass the limit by one command.
 *
 * A command that was tried in a session goes with that session, and is then not answered. The lock makes a delete
 * either come first or find the command.
 *
 * The holder is looked for after the commit. So either it is found, or it has left and then sees the command.
 */
const POST = `
CREATE PROCEDURE post_commands(given json, OUT answers json) LANGUAGE plpgsql AS $$
DECLARE asked record; added bigint; posted bigint[]; numbers bigint[]; targets text[]; hints text[];
BEGIN
  FOR asked IN SELECT * FROM ${POSTS} LOOP
    IF asked.tried_in IS NOT NULL THEN
      PERFORM FROM sessions WHERE number = asked.tried_in FOR KEY SHARE;
      CONTINUE WHEN NOT FOUND;
    END IF;
    INSERT INTO commands (session, code_points, kind, body, taken_at, replied_at)
      SELECT asked.target, asked.spelling, asked.new_kind, asked.new_body, asked.tried_at,
        now() + asked.lapses_in_ms * interval '1 ms'
      FROM commands WHERE session = asked.target AND ${WAITING} AND kind = asked.new_kind
      HAVING count(*) < 10000
        AND coalesce(sum(octet_length(body)), 0) + octet_length(asked.new_body) <= ${128 * 1024 * 1024}
      RETURNING number INTO added;
    posted := posted || asked.ordinality; numbers := numbers || added;
    targets := targets || asked.target; hints := hints || asked.hint;
  END LOOP;
  ${HINTS_FOLLOW};
  SELECT coalesce(json_agg(answer), '[]') INTO answers FROM (
    SELECT call, number, held, CASE WHEN held AND hint IS NOT NULL THEN ${SEND_HINT} END AS told
    FROM unnest(posted, numbers, targets, hints) calls (call, number, target, hint), LATERAL (
      SELECT EXISTS (SELECT FROM owners WHERE id = (SELECT owner FROM sessions WHERE id = target)
        AND NOT is_dead(owners)) AS held OFFSET 0) found) answer;
END $$;`;

const TAKE = `
CREATE FUNCTION take_command(target text, holder uuid, now_ms bigint)
RETURNS TABLE (number bigint, body text, tried_at bigint, is_last boolean) LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY UPDATE commands SET taken_at = coalesce(oldest.taken_at, now_ms), replied_at = NULL
    FROM (SELECT number, taken_at FROM commands WHERE session = target AND ${WAITING}
      ORDER BY number LIMIT 1 FOR UPDATE) oldest
    WHERE commands.number = oldest.number AND ${HOLDS}
    RETURNING commands.number, body, oldest.taken_at,
      NOT EXISTS (SELECT FROM commands WHERE session = target AND ${WAITING} AND number <> oldest.number);
END $$;`;

const REPLIES = callRows("target text, holder uuid, command bigint, new_reply text, hint text", "given");

const REPLY = `
CREATE PROCEDURE reply_to_commands(given json, OUT answers json) LANGUAGE plpgsql AS $$
DECLARE asked record; target text; holder uuid; stored bigint[] := '{}'; hints text[];
BEGIN
  FOR asked IN SELECT * FROM ${REPLIES} LOOP
    target := asked.target; holder := asked.holder;
    UPDATE commands SET reply = asked.new_reply, replied_at = now(), body = NULL
      WHERE number = asked.command AND session = target AND reply IS NULL AND ${HOLDS};
    IF FOUND THEN stored := stored || asked.ordinality; hints := hints || asked.hint; END IF;
  END LOOP;
  ${HINTS_FOLLOW};
  PERFORM ${SEND_HINT} FROM unnest(hints) hint WHERE hint IS NOT NULL;
  SELECT coalesce(json_agg(replied), '[]') INTO answers FROM (SELECT unnest(stored) AS call) replied;
END $$;`;

/** Their definitions, the last of which is `post_commands`. */
export const MAILBOX_CALLS = TAKE + REPLY + POST;
