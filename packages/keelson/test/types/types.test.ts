import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";

// Declaring the fields of metadata changes a whole program, so those misuses are compiled apart.
const PROJECTS = [
  ["contract", "tsconfig.json"],
  ["metadata", "tsconfig.metadata.json"],
];

test.each(PROJECTS)(
  "the types of %s compile, and each misuse does not",
  { timeout: 180_000 },
  (name, config) => {
    const here = import.meta.dirname;
    const tsc = join(here, "../../../../node_modules/.bin/tsc");
    const { stdout, status } = spawnSync(tsc, ["-p", join(here, config), "--listFiles"], {
      encoding: "utf8",
    });
    expect(stdout.split("\n").filter((line) => line.includes("error TS"))).toEqual([]);
    expect(status).toBe(0);
    for (const file of readdirSync(join(here, name))) expect(stdout).toContain(join(name, file));
  },
);
