/** The format that this code reads and writes. */
export const FORMAT_VERSION = 2;

/** The SQLSTATE with which `apply_batches` refuses a commit. */
export const REFUSED = "KL001";

/** How many code points of a session id are indexed. An index row has a size limit, and an id has none. */
export const INDEXED_LENGTH = 64;

/** How much of a row's place in the index is in the column `place`, for the same reason. The remainder is in `rest`. */
export const PLACE_LENGTH = 1500;

/**
 * Ends a SELECT of the entry `id` of the session `target`. With `=`, a plan that was made while sessions were short may
 * take the index of `seq`, and read the whole session for good. Only the primary key gives this order.
 */
export const entryWithId = (id: string) =>
  `FROM entries WHERE session = target AND id BETWEEN ${id} AND ${id} ORDER BY entries.id LIMIT 1`;

const TABLES = `
CREATE TABLE keelson_format (version integer NOT NULL);
INSERT INTO keelson_format VALUES (${FORMAT_VERSION});

CREATE TABLE owners (
  id         uuid PRIMARY KEY,
  lease      interval NOT NULL,
  renewed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE SEQUENCE session_numbers;
CREATE TABLE sessions (
  number       bigint PRIMARY KEY DEFAULT nextval('session_numbers'),
  id           text COLLATE "C" NOT NULL UNIQUE,
  code_points  integer[] NOT NULL,
  created_at   timestamptz NOT NULL DEFAULT now(),
  last_seq     bigint NOT NULL DEFAULT 0,
  pending      boolean NOT NULL DEFAULT false,
  owner        uuid,
  claim        bigint,
  parked_until timestamptz NOT NULL DEFAULT '-infinity',
  missing      text
) WITH (fillfactor = 70);
CREATE INDEX sessions_in_order ON sessions (pending, (code_points[1:${INDEXED_LENGTH}]));
CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX sessions_by_parking ON sessions (parked_until) WHERE pending;

CREATE TABLE entries (
  session     bigint NOT NULL,
  seq         bigint NOT NULL,
  id          text COLLATE "C" NOT NULL,
  parent_id   text COLLATE "C",
  type        text NOT NULL,
  custom_type text COLLATE "C",
  json        text NOT NULL,
  PRIMARY KEY (session, id),
  UNIQUE (session, seq)
);

CREATE TABLE usage (
  session bigint NOT NULL,
  seq     bigint NOT NULL,
  id      text COLLATE "C" NOT NULL,
  json    text NOT NULL,
  PRIMARY KEY (session, id),
  UNIQUE (session, seq)
);

CREATE TABLE session_values (
  session   bigint NOT NULL,
  seq       bigint NOT NULL,
  namespace text COLLATE "C" NOT NULL,
  key       text COLLATE "C" NOT NULL,
  address   text,
  json      text NOT NULL,
  PRIMARY KEY (session, namespace, key)
) WITH (fillfactor = 70);

CREATE TABLE list_items (
  session   bigint NOT NULL,
  seq       bigint NOT NULL,
  namespace text COLLATE "C" NOT NULL,
  key       text COLLATE "C" NOT NULL,
  address   text,
  json      text NOT NULL,
  PRIMARY KEY (session, namespace, key, seq)
);`;

/** Each is called by one statement, so a process that stops at any instant holds no row lock. */
const FUNCTIONS = `
CREATE FUNCTION lock_key(owner uuid) RETURNS bigint IMMUTABLE LANGUAGE sql
  RETURN hashtextextended(owner::text, 0);

-- An owner is dead when its lease has run out, or its connection, which holds a lock, is gone.
-- A restart of the server ends every connection, so it gives each owner a whole lease to come back.
CREATE FUNCTION is_dead(owner owners) RETURNS boolean LANGUAGE sql
  RETURN greatest(owner.renewed_at, pg_postmaster_start_time()) + owner.lease < clock_timestamp()
    OR (owner.renewed_at > pg_postmaster_start_time() AND pg_try_advisory_xact_lock(lock_key(owner.id)));

CREATE FUNCTION evict_dead_owners(spared uuid) RETURNS void LANGUAGE sql BEGIN ATOMIC
  DELETE FROM owners WHERE id IN (
    SELECT id FROM owners WHERE id IS DISTINCT FROM spared AND is_dead(owners) FOR UPDATE SKIP LOCKED);
END;

CREATE FUNCTION claim_session(
  session_id text, spelling integer[], mode text, claimant uuid, new_claim bigint,
  OUT outcome text, OUT number bigint, OUT last_seq bigint
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE holder uuid;
BEGIN
  IF NOT EXISTS (SELECT FROM owners WHERE id = claimant) THEN outcome := 'evicted'; RETURN; END IF;
  LOOP
    SELECT owner INTO holder FROM sessions WHERE id = session_id FOR UPDATE;
    EXIT WHEN FOUND;
    IF mode = 'write' THEN outcome := 'missing'; RETURN; END IF;
    INSERT INTO sessions (id, code_points, owner, claim) VALUES (session_id, spelling, claimant, new_claim)
      ON CONFLICT DO NOTHING RETURNING 'claimed', number, last_seq INTO outcome, number, last_seq;
    IF FOUND THEN RETURN; END IF;
  END LOOP;
  IF mode = 'createNew' THEN outcome := 'exists'; RETURN; END IF;
  -- This and a renewal change the same row, so an owner that has just renewed is never replaced.
  DELETE FROM owners WHERE id = holder AND id <> claimant AND is_dead(owners);
  IF EXISTS (SELECT FROM owners WHERE id = holder) THEN outcome := 'held'; RETURN; END IF;
  UPDATE sessions SET owner = claimant, claim = new_claim, parked_until = '-infinity', missing = NULL
    WHERE id = session_id
    RETURNING 'claimed', number, last_seq INTO outcome, number, last_seq;
END $$;`;

/** A copy of the values in the index's namespace. Format 1 had none. */
export const INDEX = `
CREATE TABLE index_rows (
  session bigint NOT NULL,
  key     text COLLATE "C" NOT NULL,
  place   text COLLATE "C" NOT NULL,
  rest    text COLLATE "C" NOT NULL,
  json    text NOT NULL,
  PRIMARY KEY (session, place, key)
);
CREATE INDEX index_rows_in_order ON index_rows (place);`;

/** A key may have no row to lock, so a swap locks numbers that its keys hash to. A few keep the lock table small. */
const SWAP_LOCKS = 64;

/** The values that belong to no session, and the function that swaps them. Format 1 had none of this. */
export const SHARED = `
CREATE TABLE shared_values (
  key        text COLLATE "C" PRIMARY KEY,
  version    text NOT NULL,
  expires_at bigint NOT NULL,
  json       text NOT NULL
);
CREATE INDEX shared_values_by_expiry ON shared_values (expires_at);

CREATE FUNCTION swap_shared(read_keys text[], read_versions text[], new_rows json, now_ms bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE slot integer;
BEGIN
  -- In order, so that two swaps cannot deadlock.
  FOR slot IN SELECT DISTINCT hashtext(key) & ${SWAP_LOCKS - 1} FROM unnest(read_keys) key ORDER BY 1 LOOP
    PERFORM pg_advisory_xact_lock(hashtext(current_schema), slot);
  END LOOP;
  IF EXISTS (SELECT FROM unnest(read_keys, read_versions) expected (key, version)
    WHERE version IS DISTINCT FROM (SELECT version FROM shared_values WHERE key = expected.key)) THEN
    RETURN false;
  END IF;
  INSERT INTO shared_values
    SELECT * FROM json_to_recordset(new_rows) AS (key text, version text, "expiresAt" bigint, json text)
    ON CONFLICT (key) DO UPDATE SET version = excluded.version, expires_at = excluded.expires_at, json = excluded.json;
  DELETE FROM shared_values WHERE key = ANY (ARRAY(SELECT key FROM shared_values WHERE expires_at <= now_ms
    LIMIT 2 * json_array_length(new_rows) FOR UPDATE SKIP LOCKED));
  RETURN true;
END $$;`;

/** Makes a store in the schema that the connection sees. */
export const SCHEMA = TABLES + FUNCTIONS + INDEX + SHARED;
