import { join } from "node:path";
import { jsonlRepo, sqliteRepo } from "keelson";
import { test } from "vitest";
import { tempDir } from "../support.ts";
import { killAroundReport } from "./kills.ts";

test.each(Object.entries({ sqlite: sqliteRepo, jsonl: jsonlRepo }))(
  "a background subagent reports once, though its host on %s is killed at each stage",
  async (backend, open) => {
    const store = join(tempDir(), "store");
    return killAroundReport(backend, store, await open(store));
  },
);
