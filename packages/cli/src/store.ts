import { writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { InvalidInput, jsonlRepo, type Repo, sqliteRepo } from "keelson";
import { loadOptional } from "./optional.ts";

/** The store of a command that names none. */
export const DEFAULT_STORE = ".keelson/sessions.db";

/** What a `--store` value names. */
export type StoreLocation =
  | { readonly kind: "sqlite"; readonly path: string }
  | { readonly kind: "jsonl"; readonly directory: string }
  | { readonly kind: "postgres"; readonly url: string };

/** Reads a `--store` value. */
export function parseStore(store: string): StoreLocation {
  if (store.startsWith("jsonl:")) return { kind: "jsonl", directory: store.slice("jsonl:".length) };
  if (/^\s*postgres(?:ql)?:/i.test(store)) return { kind: "postgres", url: store };
  // Taken for a path, a URL would become a directory, with its password in the name.
  const scheme = /^([a-z][a-z\d+.-]+):\/\//i.exec(store)?.[1];
  if (scheme)
    throw new InvalidInput(
      `--store takes no ${scheme}:// URL. Give a SQLite file, jsonl:DIRECTORY or a postgres:// URL.`,
    );
  return { kind: "sqlite", path: store };
}

/**
 * Opens the store that a `--store` value names.
 * @throws StoreNotFound if it is missing and `create` is false.
 */
export async function openStore(store: string, { create }: { readonly create: boolean }): Promise<Repo> {
  const location = parseStore(store);
  switch (location.kind) {
    case "sqlite": {
      const repo = await sqliteRepo(location.path, { create });
      if (resolve(location.path) === resolve(DEFAULT_STORE)) await hideFromGit(dirname(DEFAULT_STORE));
      return repo;
    }
    case "jsonl":
      return jsonlRepo(location.directory, { create });
    case "postgres": {
      const load = () => import("@keelson/storage-postgres");
      const { postgresRepo } = await loadOptional("@keelson/storage-postgres", "A PostgreSQL store", load);
      return postgresRepo(location.url, { create });
    }
  }
}

/** The default store is made unasked inside a project, where `git add .` would publish its conversations. */
async function hideFromGit(folder: string): Promise<void> {
  // It fails if the file is there already, or the folder is read-only. Neither is a reason to stop the command.
  await writeFile(join(folder, ".gitignore"), "*\n", { flag: "wx" }).catch(() => {});
}

/** Opens a store for the length of `use`. */
export async function withStore<T>(
  store: string,
  options: { readonly create: boolean },
  use: (repo: Repo) => Promise<T>,
): Promise<T> {
  const repo = await openStore(store, options);
  try {
    return await use(repo);
  } finally {
    await repo.close();
  }
}
