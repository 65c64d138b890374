import {
  type DeleteUnchanged,
  type IndexQuery,
  type ListQuery,
  MigrationNeeded,
  type OpenMode,
  Session,
  SessionExists,
  type SessionRecord,
  type SharedStore,
  type Storage,
  type Store,
} from "@keelson/session";
import { Database } from "./database.ts";
import type { DeletionKind, DeletionOutcome } from "./deletion.ts";
import { OwnershipLost } from "./errors.ts";
import { Glance } from "./glance.ts";
import { listBare, listSessions } from "./listing.ts";
import { migrate } from "./migrate.ts";
import { storedName } from "./names.ts";
import { createOnce, formatOf, openSchema } from "./open-schema.ts";
import { type PostgresOptions, resolveSettings } from "./options.ts";
import { Owner } from "./owner.ts";
import { type Claim, postgresOwnerRows } from "./owner-rows.ts";
import { restore } from "./restore.ts";
import { scanIndex } from "./scan-index.ts";
import { FORMAT_VERSION } from "./schema.ts";
import { postgresShared } from "./shared.ts";
import { SessionView } from "./view.ts";
import { type Announce, SessionWriter } from "./writer.ts";

const CONCURRENT_IMPORTS = 2;

const REVISIONS = `SELECT (SELECT number || '/' || last_seq FROM sessions WHERE id = asked.id) AS revision
  FROM unnest($1::text[]) WITH ORDINALITY asked (id, position) ORDER BY position`;

/** The sessions in one schema. */
export class PostgresStore implements Store {
  /** The pool that the open sessions share. Each of its statements is a whole transaction. */
  readonly database: Database;
  /** This process as a holder of sessions. */
  readonly owner: Pick<Owner, "id" | "onEvicted" | "claimOf">;
  readonly shared: SharedStore;
  /** For add-ons, which set it before they open a session. */
  announce: Announce = () => undefined;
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
    this.#owner = new Owner(postgresOwnerRows(database));
    this.owner = this.#owner;
    this.shared = postgresShared(database, {
      isMigrated: () => this.#isMigrated(),
      migrate: () => this.migrate(),
    });
    this.#views = database.sibling();
    this.#imports = database.sibling({ max: CONCURRENT_IMPORTS });
  }

  /** For add-ons: runs `definitions` in the store's schema, unless its table or function `name` exists. Processes may race to do so. */
  async extend(name: string, definitions: string): Promise<void> {
    await this.database.query(createOnce(this.database.settings.schema, name, definitions));
  }

  async open(id: string, mode: OpenMode): Promise<Storage> {
    if (mode === "read") return SessionView.open(this.#views, this.database, id);
    await this.migrate();
    return new SessionWriter(this.database, this.#owner, await this.#owner.claim(id, mode), this.announce);
  }

  /** For add-ons: a session to read one run's result from, which is flushed if it is found. It needs no closing. */
  glance(id: string): Session {
    return new Session(id, new Glance(this.database, id), true, () => {});
  }

  async restore(id: string, records: AsyncIterable<SessionRecord>) {
    await this.migrate();
    const taken = await this.database.queryConfirmed("SELECT FROM sessions WHERE id = $1", [storedName(id)]);
    if (taken.length > 0) throw new SessionExists(id);
    await restore(this.#imports, id, records);
  }

  async list(query: ListQuery) {
    const sql = this.database.queryConfirmed;
    if (await this.#isMigrated()) return listSessions(sql, query);
    return (await listBare(sql, query)).map(({ info }) => info);
  }

  async scanIndex(query: IndexQuery) {
    if (!(await this.#isMigrated())) throw new MigrationNeeded(this.database.settings.location);
    return scanIndex(this.database.queryConfirmed, query);
  }

  async revisions(ids: readonly string[]) {
    const names = ids.map(storedName);
    const rows = await this.database.queryConfirmed<{ revision: string | null }>(REVISIONS, [names]);
    return rows.map(({ revision }) => revision ?? undefined);
  }

  async migrate() {
    if (await this.#isMigrated()) return;
    this.#migrating ??= migrate(this.database).finally(() => (this.#migrating = undefined));
    await this.#migrating;
  }

  async delete(id: string) {
    await this.#deleteIf(id, "delete", () => true);
  }

  deleteMany(work: (remove: DeleteUnchanged) => Promise<void>) {
    return work((id, revision) =>
      this.#deleteIf(id, "prune", (claim) => revision === `${claim.sessionNumber}/${claim.lastSeq}`),
    );
  }

  async discard(id: string, lastSeq: number) {
    await this.#deleteIf(id, "discard", (claim) => claim.lastSeq === lastSeq);
  }

  /** For add-ons: deletes a session whoever holds it. That holder's commits fail from then on, and nothing tells it. */
  async forceDelete(id: string): Promise<DeletionOutcome> {
    await this.migrate();
    return this.#delete(id, "delete");
  }

  async #deleteIf(id: string, kind: DeletionKind, isWanted: (claim: Claim) => boolean): Promise<boolean> {
    await this.migrate();
    const claim = await this.#owner.claim(id, "write");
    try {
      if (!isWanted(claim)) return false;
      const outcome = await this.#delete(id, kind, claim);
      if (outcome === "lost") throw new OwnershipLost(id);
      return outcome === "deleted";
    } finally {
      await this.#owner.release(claim);
    }
  }

  async #delete(id: string, kind: DeletionKind, claim?: Claim): Promise<DeletionOutcome> {
    const text = "SELECT delete_session($1, $2, $3, $4) AS outcome";
    const values = [storedName(id), kind, claim?.ownerId ?? null, claim?.number ?? null];
    const [row] = await this.database.queryPatiently(text, values);
    return (row as { outcome: DeletionOutcome }).outcome;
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
