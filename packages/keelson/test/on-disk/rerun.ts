import { readFileSync } from "node:fs";
import { describe } from "vitest";
import { BACKENDS } from "../../../runtime/test/support.ts";
import "../support.ts";

/** The runtime and the host test themselves in memory. This runs their files that take a backend on another one. */
export function rerunOn(backend) {
  BACKENDS.splice(0, BACKENDS.length, backend);
  for (const [path, load] of Object.entries(import.meta.glob("../../../{runtime,host}/test/**/*.test.ts"))) {
    if (!readFileSync(new URL(path, import.meta.url), "utf8").includes("BACKENDS")) continue;
    describe(path.replaceAll("../", ""), async () => void (await load()));
  }
}
