import { once } from "node:events";
import { mkdirSync, readdirSync, statSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { sqliteRepo, value } from "keelson";
import { expect, onTestFinished, test } from "vitest";
import { storeLargeRun } from "../../../scripts/faults/large-run.mjs";
import { workspace } from "./support.ts";

/** Starts a command on a session of 3 MB, and stops reading once it has begun to print. */
async function stalled(args, temporary) {
  const { path, start, keelson } = await workspace();
  const repo = await sqliteRepo(path("s.db"), { durability: "process" });
  onTestFinished(() => repo.close());
  await storeLargeRun(repo, "s", { count: 30, bytes: 1e5 });
  mkdirSync(path("tmp"));
  const command = [...args, "--session", "s", "--store", "s.db"];
  const { stdout: whole } = await keelson(command);
  const { child, done } = start(command, { input: "", env: { TMPDIR: path(temporary) } });
  await once(child.stdout, "data");
  child.stdout.pause();
  async function expectWholeOutput() {
    expect(child.exitCode).toBe(null);
    child.stdout.resume();
    const { code, stdout } = await done;
    expect({ code, isWhole: stdout === whole }).toEqual({ code: 0, isWhole: true });
  }
  return { path, repo, expectWholeOutput };
}

test.each([["export"], ["show", "--json"]])(
  "%s lets go of the store when its reader stalls",
  async (...args) => {
    const { path, repo, expectWholeOutput } = await stalled(args, "tmp");
    const other = await repo.create({ id: "other" });
    // A delete cannot erase while a view is open, and says so.
    await expect
      .poll(() => repo.delete("s").catch(({ name }) => name), { timeout: 40_000 })
      .not.toBe("NotErased");
    for (let at = 0; at < 100; at++) await other.setValue(value("app.note"), String(at % 10).repeat(3e5));

    expect(statSync(path("s.db-wal")).size).toBeLessThan(20e6);
    expect(readdirSync(path("tmp"))).toEqual([]);
    await expectWholeOutput();
  },
);

test("with no room for the rest, export waits for its reader and loses nothing", async () => {
  const { expectWholeOutput } = await stalled(["export"], "missing");
  // The command's own clock says when a reader has stalled, and it shows nothing of that.
  await setTimeout(1500);
  await expectWholeOutput();
});
