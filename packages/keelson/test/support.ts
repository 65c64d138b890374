import { join } from "node:path";
import { jsonlStore, sqliteStore } from "keelson";
import { STORES, tempDir } from "../../runtime/test/support.ts";

export { calls, gate, history, lines, nextEvent, tempDir, tool, world } from "../../runtime/test/support.ts";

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
