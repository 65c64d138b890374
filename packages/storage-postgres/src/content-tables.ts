/** The tables whose rows belong to a session, whose number is in their column `session`. */
export const CONTENT_TABLES = [
  "entries",
  "usage",
  "session_values",
  "list_items",
  "index_rows",
  "standings",
] as const;
