import { Repo } from "@keelson/session";
import type { PostgresOptions } from "./options.ts";
import { PostgresStore } from "./postgres-store.ts";

export { StoreFailed } from "@keelson/session";
export type { Database } from "./database.ts";
export { DELETED_REPLY, SESSION_OF_WAKE, WAITING } from "./deletion.ts";
export { OwnershipLost } from "./errors.ts";
export { callRows, forEachCall, HINTS_FOLLOW, SEND_HINT, unflushed } from "./gather.ts";
export { fromCodePoints, storedName, toCodePoints } from "./names.ts";
export type { PostgresOptions } from "./options.ts";
export type { PostgresStore } from "./postgres-store.ts";

/** The sessions in one schema of a PostgreSQL database, which processes on any machine may use at once. */
export async function postgresRepo(url: string, options: PostgresOptions = {}): Promise<Repo> {
  return new Repo(await postgresStore(url, options));
}

/** The backend under `postgresRepo`, for code that wraps it or builds on its tables. */
export function postgresStore(url: string, options: PostgresOptions = {}): Promise<PostgresStore> {
  // A URL that was read from a secret file ends in a line break.
  return PostgresStore.open(String(url).trim(), options);
}
