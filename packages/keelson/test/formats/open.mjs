import { postgresRepo } from "@keelson/storage-postgres";
import { jsonlRepo, sqliteRepo } from "keelson";

/** Opens a store that exists. */
export function openStore(backend, location) {
  return { sqlite: sqliteRepo, jsonl: jsonlRepo, postgres: postgresRepo }[backend](location, {
    create: false,
  });
}
