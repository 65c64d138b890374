import { checkOptions, Repo, type RepoOptions, type Store } from "@keelson/session";

/** How to open a SQLite store. */
export interface SqliteOptions extends RepoOptions {
  /** With `false`, a missing file is a `StoreNotFound` error and nothing is made. Defaults to `true`. */
  readonly create?: boolean;
}

/** The sessions in one SQLite file, which several processes on one machine may use at once. */
export async function sqliteRepo(path: string, options: SqliteOptions = {}): Promise<Repo> {
  return new Repo(await sqliteStore(path, options));
}

/** The backend under `sqliteRepo`, for code that wraps or tests it. */
export async function sqliteStore(path: string, options: SqliteOptions = {}): Promise<Store> {
  checkOptions(options, "a SQLite store", ["create", "durability"]);
  // Imported on first use, because it loads two native addons.
  const { SqliteStore } = await import("./sqlite-store.ts");
  return SqliteStore.open(path, options);
}

/**
 * Reads a whole store, beside its writers, and returns one line for each problem. A sound store gives none.
 * @throws StoreNotFound, FormatTooNew, or InvalidInput if the file is not a Keelson store.
 */
export async function checkSqliteFile(path: string): Promise<string[]> {
  const { checkFile } = await import("./check-file.ts");
  return checkFile(path);
}
