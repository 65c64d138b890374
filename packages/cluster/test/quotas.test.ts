import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { canTestPostgres } from "../../../scripts/postgres.mjs";

const SCRIPT = fileURLToPath(new URL("../../../scripts/chaos/quotas.mjs", import.meta.url));

test.skipIf(!canTestPostgres("quotas on a cluster"))(
  "three workers keep a provider's rate limit and three budgets, though one is killed in a request",
  async ({ signal }) => {
    const output = await new Promise((resolve) =>
      execFile(process.execPath, [SCRIPT, "--quick"], { signal }, (_, stdout, stderr) =>
        resolve(stdout + stderr),
      ),
    );
    expect(output).toMatch(/SIGKILL.*"waiting".*PASSED\n/s);
  },
);
