import { resolve } from "node:path";
import { checkName, checkOptions, Repo, type RepoOptions, type Store, wantsSyncs } from "@keelson/session";

/** Options of a JSON Lines store. */
export interface JsonlOptions extends RepoOptions {
  /** Whether to make the directory if it is missing. Defaults to true. */
  readonly create?: boolean;
}

/** A repo that keeps each session as one JSON Lines file in `directory`. */
export async function jsonlRepo(directory: string, options?: JsonlOptions): Promise<Repo> {
  return new Repo(await jsonlStore(directory, options));
}

/** The backend of `jsonlRepo`, for code that wraps or tests a `Store`. */
export async function jsonlStore(path: string, options: JsonlOptions = {}): Promise<Store> {
  checkOptions(options, "a JSONL store", ["create", "durability"]);
  const durable = wantsSyncs(options);
  const root = resolve(checkName(path, "The store's directory"));
  // Imported on first use, so that a program with another store does not load it.
  const { openStore } = await import("./jsonl-store.ts");
  return openStore(root, options.create ?? true, durable);
}
