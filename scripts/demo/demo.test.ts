import { execFile } from "node:child_process";
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { tempDir } from "../../packages/keelson/test/support.ts";
import { audit } from "./audit.mjs";

test("the demo survives two kills, and its audit would notice a repeated effect", async () => {
  const cwd = tempDir();
  const main = fileURLToPath(new URL("main.mjs", import.meta.url));
  const { stdout, stderr } = await promisify(execFile)(process.execPath, [main, "--fast"], {
    cwd,
    env: { PATH: process.env.PATH },
  });

  expect(stderr).toBe("");
  expect(stdout).toContain("The model is a script, served on loopback");
  const [, second, third] = stdout.split(/kill -9 \d+/);
  expect(second).toContain(`half an answer: "4 orders arrived damaged. I'll pay them"`);
  expect(third).toContain("pay_refunds was running: paid A-103, 2 of 4");
  expect(third).toContain("book_pickup: The outcome of this call is unknown");
  expect(third).toContain("Done: 4 refunds, $317 in all.");
  expect(third.match(/✓/g)).toHaveLength(3);

  const directory = join(cwd, ".keelson", "demo");
  appendFileSync(join(directory, "payments.log"), "A-103 $120\n");
  expect(audit(directory).map(({ passed }) => passed)).toEqual([false, true, true]);
}, 120_000);
