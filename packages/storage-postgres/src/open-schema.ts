import { FormatTooNew, InvalidInput, StoreNotFound } from "@keelson/session";
import { COMMITS } from "./commits.ts";
import type { Database, Query } from "./database.ts";
import { DELETION } from "./deletion.ts";
import { FORMAT_VERSION, SCHEMA } from "./schema.ts";
import { STANDINGS } from "./standings.ts";

const INSPECT = `SELECT current_setting('server_encoding') AS encoding, count(*) AS tables,
  count(*) FILTER (WHERE tablename = 'keelson_format') AS marks FROM pg_tables WHERE schemaname = $1`;

/**
 * Checks that the schema is a store of a format that this code reads, having made it if need be. Gives its format.
 * @throws StoreNotFound, FormatTooNew, or InvalidInput if the database or the schema cannot hold a store.
 */
export async function openSchema(database: Database): Promise<number> {
  const { schema, create, location } = database.settings;
  const [found] = await database.query<{ encoding: string; tables: number; marks: number }>(INSPECT, [
    schema,
  ]);
  if (!found?.marks) {
    if (!create) throw new StoreNotFound(location);
    if (found?.tables) {
      throw new InvalidInput(`The schema of ${location} holds other tables. Name a new one with ?schema=.`);
    }
    if (found?.encoding !== "UTF8") {
      throw new InvalidInput(`${location} has the encoding ${found?.encoding}. Use a database in UTF8.`);
    }
    await database.query(createOnce(schema, "keelson_format", SCHEMA + STANDINGS + COMMITS + DELETION));
  }
  const format = await formatOf(database.query);
  if (format > FORMAT_VERSION) throw new FormatTooNew(location, format, FORMAT_VERSION);
  await database.confirm();
  return format;
}

/** The store's format. Another process may migrate it at any time. */
export async function formatOf(query: Query): Promise<number> {
  const [row] = await query<{ version: number }>("SELECT version FROM keelson_format");
  return row?.version ?? FORMAT_VERSION;
}

/** One transaction that runs `definitions` unless a table, an index or a function has this name. Any number may send it at once. */
export function createOnce(schema: string, name: string, definitions: string): string {
  return `
    SELECT pg_advisory_xact_lock(hashtextextended('keelson.${schema}', 0));
    DO $create$ BEGIN
      -- IF NOT EXISTS would need the right to make schemas, even where an administrator has made this one.
      IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '${schema}') THEN CREATE SCHEMA "${schema}"; END IF;
      IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '${schema}' AND oid IN (
        SELECT relnamespace FROM pg_class WHERE relname = '${name}'
        UNION ALL SELECT pronamespace FROM pg_proc WHERE proname = '${name}')) THEN
        EXECUTE $definitions$${definitions}$definitions$;
      END IF;
    END $create$`;
}
