import { join } from "node:path";
import { jsonlStore, sqliteStore } from "keelson";
import { STORES, tempDir } from "../../runtime/test/support.ts";

export * from "../../runtime/test/support.ts";

export const BACKENDS = ["memory", "sqlite", "jsonl"];

Object.assign(STORES, {
  sqlite() {
    const file = join(tempDir(), "store.db");
    return () => sqliteStore(file);
  },
  jsonl() {
    const directory = tempDir();
    return () => jsonlStore(directory);
  },
});
