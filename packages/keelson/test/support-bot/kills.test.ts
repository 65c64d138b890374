import { join } from "node:path";
import { jsonlRepo, sqliteRepo } from "keelson";
import { test } from "vitest";
import { tempDir } from "../support.ts";
import { killAtEachStage } from "./kills.ts";

test.each([
  ["sqlite", sqliteRepo],
  ["jsonl", jsonlRepo],
])(
  "the support bot has each effect once, though its host on %s is killed at each stage",
  async (backend, open) => {
    const store = join(tempDir(), "store");
    return killAtEachStage(backend, store, await open(store));
  },
);
