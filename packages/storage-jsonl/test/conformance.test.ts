import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { conformance } from "@keelson/session/conformance";
import { jsonlStore } from "@keelson/storage-jsonl";
import { test } from "vitest";

conformance({
  test,
  backend() {
    const directory = mkdtempSync(join(tmpdir(), "keelson-jsonl-"));
    return { open: () => jsonlStore(directory), remove: () => rmSync(directory, { recursive: true }) };
  },
});
