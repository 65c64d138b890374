import {
  type IndexQuery,
  type IndexRow,
  MigrationNeeded,
  type OpenMode,
  placeRanges,
  rowAt,
  SessionExists,
  type SessionInfo,
  type SessionQuery,
  type SessionRecord,
  type SharedStore,
  type Storage,
  type Store,
} from "@keelson/session";
import { Database } from "./database.ts";
import { OwnershipLost } from "./errors.ts";
import { migrate } from "./migrate.ts";
import { codePointRanges, fromCodePoints, storedName, toCodePoints } from "./names.ts";
import { createOnce, formatOf, openSchema } from "./open-schema.ts";
import { type PostgresOptions, resolveSettings } from "./options.ts";
import { Owner } from "./owner.ts";
import { restore } from "./restore.ts";
import { FORMAT_VERSION, INDEXED_LENGTH, PLACE_LENGTH } from "./schema.ts";
import { postgresShared } from "./shared.ts";
import { SessionView } from "./view.ts";
import { SessionWriter } from "./writer.ts";

const CONCURRENT_IMPORTS = 2;

const head = (codePoints: string) => `(${codePoints})[1:${INDEXED_LENGTH}]`;

/** Reads a page of the pending sessions and a page of the others, each in index order, and merges them. */
const LIST = `SELECT found.* FROM unnest($1::boolean[]) wanted (pending), LATERAL (
    SELECT code_points, pending, floor(extract(epoch FROM created_at) * 1000)::bigint AS created_at FROM sessions
    WHERE pending = wanted.pending AND code_points >= $2 AND code_points < $3 AND code_points > $4
      AND ${head("code_points")} BETWEEN ${head("greatest($2::integer[], $4::integer[])")} AND ${head("$3::integer[]")}
    ORDER BY ${head("code_points")}, code_points LIMIT $5) found
  ORDER BY code_points LIMIT $5`;

/** The bounds on `place` alone are for the index. Rows sort among themselves only if their long places start alike. */
const scanIndex = (order: "ASC" | "DESC") => `SELECT place || rest AS whole, json FROM index_rows
  WHERE place BETWEEN left($1, ${PLACE_LENGTH}) AND left($2, ${PLACE_LENGTH}) AND place || rest >= $1 AND place || rest < $2
  ORDER BY place ${order}, rest ${order} LIMIT $3`;

const REVISIONS = `SELECT (SELECT number || '/' || last_seq FROM sessions WHERE id = asked.id) AS revision
  FROM unnest($1::text[]) WITH ORDINALITY asked (id, position) ORDER BY position`;

const DELETE = `WITH gone AS (DELETE FROM sessions WHERE number = $1 AND owner = $2 RETURNING number),
  ${["entries", "usage", "session_values", "list_items", "index_rows"]
    .map((table) => `gone_${table} AS (DELETE FROM ${table} WHERE session = (SELECT number FROM gone))`)
    .join(", ")}
  SELECT FROM gone`;

/** The sessions in one schema. */
export class PostgresStore implements Store {
  /** The pool that the open sessions share. Each of its statements is a whole transaction. */
  readonly database: Database;
  /** This process as a holder of sessions. */
  readonly owner: Pick<Owner, "id" | "onEvicted">;
  readonly shared: SharedStore;
  readonly #owner: Owner;
  // Views and imports keep a connection for as long as their caller likes, so each kind has a pool of its own.
  readonly #views: Database;
  readonly #imports: Database;
  #format: number;
  #migrating: Promise<void> | undefined;

  static async open(url: string, options: PostgresOptions): Promise<PostgresStore> {
    const database = new Database(url, resolveSettings(url, options));
    try {
      return new PostgresStore(database, await openSchema(database));
    } catch (error) {
      await database.close();
      throw error;
    }
  }

  private constructor(database: Database, format: number) {
    this.#format = format;
    this.database = database;
    this.#owner = new Owner(database);
    this.owner = this.#owner;
    this.shared = postgresShared(database, {
      isMigrated: () => this.#isMigrated(),
      migrate: () => this.migrate(),
    });
    this.#views = database.sibling();
    this.#imports = database.sibling({ max: CONCURRENT_IMPORTS });
  }

  /** For add-ons: runs `definitions` in the store's schema, unless `table` exists. Processes may race to do so. */
  async extend(table: string, definitions: string): Promise<void> {
    await this.database.query(createOnce(this.database.settings.schema, table, definitions));
  }

  async open(id: string, mode: OpenMode): Promise<Storage> {
    if (mode === "read") return SessionView.open(this.#views, id);
    await this.migrate();
    return new SessionWriter(this.database, this.#owner, await this.#owner.claim(id, mode));
  }

  async restore(id: string, records: AsyncIterable<SessionRecord>) {
    await this.migrate();
    const taken = await this.database.query("SELECT FROM sessions WHERE id = $1", [storedName(id)]);
    await this.database.confirm();
    if (taken.length > 0) throw new SessionExists(id);
    await restore(this.#imports, id, records);
  }

  async list({ pending, prefix = "", limit, cursor = "" }: SessionQuery) {
    const found: SessionInfo[] = [];
    for (const range of codePointRanges(prefix)) {
      const rows = await this.database.query<{ code_points: number[]; created_at: number; pending: boolean }>(
        LIST,
        [pending === undefined ? [false, true] : [Boolean(pending)], ...range, toCodePoints(cursor), limit],
      );
      for (const row of rows) {
        found.push({ id: fromCodePoints(row.code_points), createdAt: row.created_at, pending: row.pending });
      }
    }
    await this.database.confirm();
    return found.slice(0, limit);
  }

  async scanIndex(query: IndexQuery) {
    if (!(await this.#isMigrated())) throw new MigrationNeeded(this.database.settings.location);
    const text = scanIndex(query.order === "descending" ? "DESC" : "ASC");
    const found: IndexRow[] = [];
    for (const { first, end } of placeRanges(query)) {
      const rows = await this.database.query<{ whole: string; json: string }>(text, [
        first,
        end,
        query.limit,
      ]);
      for (const { whole, json } of rows) found.push(rowAt(whole, JSON.parse(json)));
    }
    await this.database.confirm();
    return found.slice(0, query.limit);
  }

  async revisions(ids: readonly string[]) {
    const rows = await this.database.query<{ revision: string | null }>(REVISIONS, [ids.map(storedName)]);
    await this.database.confirm();
    return rows.map(({ revision }) => revision ?? undefined);
  }

  async migrate() {
    if (await this.#isMigrated()) return;
    this.#migrating ??= migrate(this.database).finally(() => (this.#migrating = undefined));
    await this.#migrating;
  }

  delete(id: string) {
    return this.discard(id);
  }

  async discard(id: string, lastSeq?: number) {
    await this.migrate();
    const claim = await this.#owner.claim(id, "write");
    try {
      if (lastSeq !== undefined && claim.lastSeq !== lastSeq) return;
      const deleted = await this.database.query(DELETE, [claim.sessionNumber, claim.ownerId]);
      if (deleted.length === 0) throw new OwnershipLost(id);
    } finally {
      await this.#owner.release(claim);
    }
  }

  async close() {
    await this.#owner.close();
    await Promise.all([this.database, this.#views, this.#imports].map((database) => database.close()));
  }

  async #isMigrated(): Promise<boolean> {
    if (this.#format < FORMAT_VERSION) this.#format = await formatOf(this.database.query);
    return this.#format >= FORMAT_VERSION;
  }
}
