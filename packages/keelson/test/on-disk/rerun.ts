import { readFileSync } from "node:fs";
import { describe, TestRunner } from "vitest";
import { BACKENDS } from "../../../runtime/test/support.ts";
import "../support.ts";

const IMPORTS = /^import [^;]+;/gm;
/** A top-level test or block that runs for each backend, up to the place in its title that names the backend. */
const TITLED_BY_BACKEND = /^(?:describe|test)\.each\(BACKENDS\)\(\s*"[^"]*%s/gm;

/** The runtime and the host test themselves in memory. This runs their tests that take a backend on another one. */
export function rerunOn(backend) {
  BACKENDS.splice(0, BACKENDS.length, backend);
  for (const [path, load] of Object.entries(import.meta.glob("../../../{runtime,host}/test/**/*.test.ts"))) {
    const source = readFileSync(new URL(path, import.meta.url), "utf8").replace(IMPORTS, "");
    if (!source.includes("BACKENDS")) continue;
    describe(path.replaceAll("../", ""), async () => {
      await load();
      // The file's other tests would only run in memory again. If titles cannot tell them apart, they do.
      if (source.replace(TITLED_BY_BACKEND, "").includes("BACKENDS")) return;
      const { tasks } = TestRunner.getCurrentSuite();
      tasks.splice(0, tasks.length, ...tasks.filter(({ name }) => name.includes(backend)));
    });
  }
}
