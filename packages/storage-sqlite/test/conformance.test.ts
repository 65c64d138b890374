import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { conformance } from "@keelson/session/conformance";
import { checkSqliteFile, sqliteStore } from "@keelson/storage-sqlite";
import { expect, test } from "vitest";

conformance({
  test,
  backend() {
    const directory = mkdtempSync(join(tmpdir(), "keelson-sqlite-"));
    const path = join(directory, "agent.db");
    return {
      open: () => sqliteStore(path),
      async remove() {
        const problems = await checkSqliteFile(path);
        rmSync(directory, { recursive: true });
        expect(problems).toEqual([]);
      },
    };
  },
});
