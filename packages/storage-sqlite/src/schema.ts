/** Marks a SQLite file as a Keelson store: "Keel" in ASCII. */
export const APPLICATION_ID = 0x4b65656c;

/** The format that this code reads and writes. */
export const FORMAT_VERSION = 2;

/** The tables whose rows belong to a session. */
export const CONTENT_TABLES = ["entries", "usage", "session_values", "list_items"] as const;

/** A copy of the values in the index's namespace, in the order in which they are scanned. */
export const INDEX_TABLE = `
CREATE TABLE index_rows (
  place TEXT PRIMARY KEY, -- the key of a value in keelson.index, char(1), and its session's id
  json  TEXT NOT NULL
) STRICT, WITHOUT ROWID;`;

/** The values that belong to no session. */
export const SHARED_TABLE = `
CREATE TABLE shared_values (
  key        TEXT PRIMARY KEY,
  version    TEXT NOT NULL,    -- differs with each write
  expires_at INTEGER NOT NULL, -- Unix milliseconds
  json       TEXT NOT NULL
) STRICT;
CREATE INDEX shared_values_by_expiry ON shared_values (expires_at);`;

/**
 * What a listing says of a session beyond `pending`, which format 1 lacked. A listing reads a page of each standing that
 * it takes, so the two indexes serve every filter and order.
 */
export const STANDING = `
ALTER TABLE sessions ADD COLUMN status TEXT NOT NULL DEFAULT 'idle';
ALTER TABLE sessions ADD COLUMN failed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN active_at INTEGER NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_id ON sessions (pending, status, failed, id);
CREATE INDEX sessions_by_activity ON sessions (pending, status, failed, active_at, id);`;

/**
 * SQLite keeps this text, so its comments show in the shell's `.schema`. JSON is each table's last column and
 * is in no index, so a lookup never reads through a large neighbour.
 */
export const SCHEMA = `
CREATE TABLE sessions (
  number     INTEGER PRIMARY KEY AUTOINCREMENT, -- "session" in the other tables
  id         TEXT UNIQUE,      -- NULL while the session is being imported or deleted
  created_at INTEGER NOT NULL, -- Unix milliseconds
  latest_seq INTEGER NOT NULL DEFAULT 0,
  pending    INTEGER NOT NULL DEFAULT 0 -- 1 while it has a value in keelson.pending
) STRICT;${STANDING}

CREATE TABLE entries (
  session     INTEGER NOT NULL,
  seq         INTEGER NOT NULL,
  id          TEXT NOT NULL,
  parent_id   TEXT,
  type        TEXT NOT NULL,
  custom_type TEXT,
  json        TEXT NOT NULL -- the entry's other fields
) STRICT;
CREATE UNIQUE INDEX entries_by_id ON entries (session, id);
CREATE UNIQUE INDEX entries_by_seq ON entries (session, seq);

CREATE TABLE usage (
  session INTEGER NOT NULL,
  seq     INTEGER NOT NULL,
  id      TEXT NOT NULL,
  json    TEXT NOT NULL -- the row's other fields
) STRICT;
CREATE UNIQUE INDEX usage_by_id ON usage (session, id);
CREATE UNIQUE INDEX usage_by_seq ON usage (session, seq);

CREATE TABLE session_values (
  session   INTEGER NOT NULL,
  seq       INTEGER NOT NULL,
  namespace TEXT NOT NULL,
  key       TEXT NOT NULL,
  json      TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX session_values_by_key ON session_values (session, namespace, key);

CREATE TABLE list_items (
  session   INTEGER NOT NULL,
  seq       INTEGER NOT NULL,
  namespace TEXT NOT NULL,
  key       TEXT NOT NULL,
  json      TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX list_items_by_key ON list_items (session, namespace, key, seq);
${INDEX_TABLE}
${SHARED_TABLE}

PRAGMA application_id = ${APPLICATION_ID};
PRAGMA user_version = ${FORMAT_VERSION};
`;
