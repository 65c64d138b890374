import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { scratchDirectory } from "./support.ts";

const CHILD = fileURLToPath(new URL("child.mjs", import.meta.url));

test("a session with 80 entries of 1 MB is written, opened, added to and read under a 40 MB heap", () => {
  const output = execFileSync(process.execPath, [
    "--max-old-space-size=40",
    CHILD,
    "large",
    scratchDirectory(),
  ]);
  expect(JSON.parse(output.toString())).toEqual({ count: 81, characters: 80 * 1e6 });
});
