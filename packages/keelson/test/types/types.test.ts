import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";

test("the public type contract compiles, and each misuse in it does not", { timeout: 180_000 }, () => {
  const here = import.meta.dirname;
  const tsc = join(here, "../../../../node_modules/.bin/tsc");
  const { stdout, status } = spawnSync(tsc, ["-p", here, "--listFiles"], { encoding: "utf8" });
  expect(stdout.split("\n").filter((line) => line.includes("error TS"))).toEqual([]);
  expect(status).toBe(0);
  for (const file of readdirSync(join(here, "contract"))) expect(stdout).toContain(join("contract", file));
});
