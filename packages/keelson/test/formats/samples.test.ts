// Stores that released versions wrote. If a change fails here, mend the change: users hold stores like these.
import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, onTestFinished, test } from "vitest";
import { tempDir } from "../support.ts";
import { openStore } from "./open.mjs";
import { expectResumes, SAMPLES, useSamples } from "./sample.ts";

const BIN = join(import.meta.dirname, "../../../cli/bin/keelson.js");
const copies = useSamples();

async function expectStoreResumes(backend, location) {
  const repo = await openStore(backend, location);
  onTestFinished(() => repo.close());
  await expectResumes(repo);
}

describe.each(readdirSync(SAMPLES))("what %s stored", (version) => {
  test.each(Object.keys(copies))("opens and resumes from %s", (backend) =>
    expectStoreResumes(backend, copies[backend](version)),
  );

  test("opens and resumes from an export", () => {
    const store = join(tempDir(), "imported.db");
    const command = [BIN, "import", join(SAMPLES, version, "export.jsonl"), "--store", store];
    execFileSync(process.execPath, command, { stdio: "pipe" });
    return expectStoreResumes("sqlite", store);
  });
});
