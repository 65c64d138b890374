// SQLite compiles a statement again whenever a bare parameter of `LIMIT` is bound. With `+ 0` it does not.
const ENTRY = "SELECT seq, id, parent_id, type, json FROM entries";
const PAGE = "seq > ? ORDER BY seq LIMIT ? + 0";
const ADDRESS = "session = ? AND namespace = ? AND key = ?";
const BARE_SESSIONS = "SELECT id, created_at, pending FROM sessions";
const ID_RANGE = "id >= max(:first, :after || x'00') AND id < :last || x'ff'";
const BY_ID = "ORDER BY id LIMIT :limit + 0";
const NEWEST = `active_at >= :activeSince AND (active_at, id) < (:startAt, :startId) AND id IS NOT NULL
  ORDER BY active_at DESC, id DESC LIMIT :limit + 0`;
const OLDEST = `active_at < :activeBefore AND (active_at, id) > (:startAt, :startId) AND id IS NOT NULL
  ORDER BY active_at, id LIMIT :limit + 0`;
const ofStanding = (
  index: string,
) => `SELECT id, created_at, pending, active_at FROM sessions INDEXED BY ${index}
  WHERE pending = :pending AND status = :status AND failed = :failed`;
const IDS_OF_STANDING = `${ofStanding("sessions_by_id")} AND ${ID_RANGE}`;
const INDEX_RANGE = "SELECT place, json FROM index_rows WHERE place >= ? AND place < ? ORDER BY place";
/** No text reaches `x'ff'`, so it stands for no bound. */
const sessionRows = (order: "ASC" | "DESC", afterCursor: string, beforeCursor: string) =>
  `SELECT key, json FROM session_values WHERE session = :session AND namespace = :namespace
    AND key >= max(:first, :from, coalesce(${afterCursor}, ''))
    AND key < min(:last || x'ff', coalesce(:before, x'ff' || ''), coalesce(${beforeCursor}, x'ff' || ''))
    ORDER BY key ${order} LIMIT :limit + 0`;
/** The `latest_seq` of a session that is deleted, and whose text may still be in the files. */
const DELETED = -1;

/** The statements that run while a store is in use. Each finds its rows through an index, and only two sort. */
export const QUERIES = {
  // Format 1 is read too, and has another name for a column.
  findSession: "SELECT * FROM sessions WHERE id = ?",
  listById: `${IDS_OF_STANDING} AND active_at >= :activeSince AND active_at < :activeBefore ${BY_ID}`,
  listNewest: `${ofStanding("sessions_by_activity")} AND ${NEWEST}`,
  listOldest: `${ofStanding("sessions_by_activity")} AND ${OLDEST}`,
  // These sort the sessions that have the prefix, since any number of others may have been active between them.
  listNewestOfPrefix: `${IDS_OF_STANDING} AND ${NEWEST}`,
  listOldestOfPrefix: `${IDS_OF_STANDING} AND ${OLDEST}`,
  listBare: `${BARE_SESSIONS} WHERE ${ID_RANGE} ${BY_ID}`,
  listBareByPending: `${BARE_SESSIONS} WHERE pending = :pending AND ${ID_RANGE} ${BY_ID}`,
  listUnfinished: `SELECT number FROM sessions WHERE id IS NULL AND latest_seq != ${DELETED}`,
  listDeleted: `SELECT number FROM sessions WHERE id IS NULL AND latest_seq = ${DELETED}`,
  isUnnamed: "SELECT 1 FROM sessions WHERE number = ? AND id IS NULL",
  addSession: "INSERT INTO sessions (id, created_at, active_at) VALUES (:id, :now, :now)",
  nameSession: "UPDATE sessions SET id = ? WHERE number = ?",
  markDeleted: `UPDATE sessions SET id = NULL, latest_seq = ${DELETED} WHERE number = ?`,
  markReplaced: `INSERT INTO sessions (created_at, latest_seq) VALUES (0, ${DELETED})`,
  removeUnfinished: `DELETE FROM sessions WHERE number = ? AND latest_seq != ${DELETED}`,
  removeSession: "DELETE FROM sessions WHERE number = ?",
  advanceSession: "UPDATE sessions SET latest_seq = ? WHERE number = ? AND latest_seq = ?",
  setActiveAt: "UPDATE sessions SET active_at = ? WHERE number = ?",
  setStanding: `UPDATE sessions SET pending = :pending, status = :status, failed = :failed
    WHERE number = :session AND (pending, status, failed) != (:pending, :status, :failed)`,
  holdsPrefix:
    "SELECT 1 FROM session_values WHERE session = ? AND namespace = ? AND key >= ? AND key < ? || x'ff'",

  hasEntry: "SELECT 1 FROM entries WHERE session = ? AND id = ?",
  findNode: `SELECT seq, parent_id, type, custom_type, octet_length(json), iif(?, json, NULL) FROM entries
    WHERE session = ? AND id = ?`,
  getEntry: `${ENTRY} WHERE session = ? AND id = ?`,
  scanEntries: `${ENTRY} WHERE session = ? AND ${PAGE}`,
  removeEntry: "DELETE FROM entries WHERE session = ? AND seq = ?",
  addEntry: "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, id) DO NOTHING",

  hasUsage: "SELECT 1 FROM usage WHERE session = ? AND id = ?",
  readUsage: `SELECT seq, id, json FROM usage WHERE session = ? AND ${PAGE}`,
  removeUsage: "DELETE FROM usage WHERE session = ? AND seq = ?",
  addUsage: "INSERT INTO usage VALUES (?, ?, ?, ?) ON CONFLICT (session, id) DO NOTHING",

  getValue: `SELECT seq, json FROM session_values WHERE ${ADDRESS}`,
  scanValues: `SELECT seq, key, json FROM session_values
    WHERE session = ? AND namespace = ? AND key >= ? AND key < ? || x'ff' ORDER BY key`,
  pageValues: `SELECT seq, key, json FROM session_values WHERE session = ? AND namespace = ?
    AND key >= max(?, coalesce(? || x'00', '')) AND key < ? || x'ff' ORDER BY key`,
  allValues: "SELECT seq, namespace, key, json FROM session_values WHERE session = ? ORDER BY namespace, key",
  setValue: `INSERT INTO session_values VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (session, namespace, key) DO UPDATE SET seq = excluded.seq, json = excluded.json`,
  deleteValue: `DELETE FROM session_values WHERE ${ADDRESS}`,

  indexAscending: `${INDEX_RANGE} LIMIT ? + 0`,
  indexDescending: `${INDEX_RANGE} DESC LIMIT ? + 0`,
  sessionsFrom:
    "SELECT number, id FROM sessions WHERE id >= max(:first, :from) AND id < :last || x'ff' ORDER BY id",
  sessionRowsAscending: sessionRows("ASC", ":cursorKey || x'00'", "NULL"),
  sessionRowsDescending: sessionRows("DESC", "NULL", ":cursorKey"),
  setIndexRow: "INSERT INTO index_rows VALUES (?, ?) ON CONFLICT (place) DO UPDATE SET json = excluded.json",
  deleteIndexRow: "DELETE FROM index_rows WHERE place = ?",

  readList: `SELECT seq, json FROM list_items WHERE ${ADDRESS} AND ${PAGE}`,
  allItems: "SELECT seq, namespace, key, json FROM list_items WHERE session = ? ORDER BY namespace, key, seq",
  addItem: "INSERT INTO list_items VALUES (?, ?, ?, ?, ?)",
  deleteList: `DELETE FROM list_items WHERE ${ADDRESS}`,
} as const;

/** SQLite's `LIMIT` for "all of them". */
export const NO_LIMIT = -1;
