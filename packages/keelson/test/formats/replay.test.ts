import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { addresses } from "keelson/core";
import { replayRun } from "keelson/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import { tempDir } from "../support.ts";
import { agent, SESSION_ID } from "./agent.mjs";
import { openStore } from "./open.mjs";
import { expectResumes, SAMPLES } from "./sample.ts";

/** Replays every run of the sample that has ended, and gives their ids. */
async function replayAll(repo) {
  const session = await repo.open(SESSION_ID, { readOnly: true });
  const effect = vi.fn();
  const runs = (await session.scanValues(addresses.result(""))).filter(
    ({ value }) => value.operation === "run",
  );
  for (const { key: runId } of runs) {
    const { difference, summary } = await replayRun({ session, runId, agent: agent(effect) });
    expect(difference, summary).toBeUndefined();
  }
  expect(effect).not.toHaveBeenCalled();
  await session.close();
  return runs.map(({ key }) => key);
}

test("the runs that 0.1.0 ended replay without a migration, and so do those that it began", async () => {
  const location = join(tempDir(), "store.db");
  copyFileSync(join(SAMPLES, "0.1.0", "store.db"), location);
  const before = readFileSync(location);
  const repo = await openStore("sqlite", location);
  onTestFinished(() => repo.close());
  expect(await replayAll(repo)).toContain("first");
  expect(readFileSync(location).equals(before)).toBe(true);

  await expectResumes(repo);
  expect(await replayAll(repo)).toEqual(expect.arrayContaining(["batch", "approval", "subagent", "inbox"]));
});
