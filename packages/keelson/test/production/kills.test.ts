import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { jsonlRepo, readSnapshots, sqliteRepo } from "keelson";
import { describe, expect, test } from "vitest";
import { lines, tempDir } from "../support.ts";

const CHILD = join(import.meta.dirname, "killed-host.mjs");

/** Runs a scenario until it is killed, and again to its end. Gives its effects, and its lanes as stored. */
async function killAndRestart(scenario, backend) {
  const directory = tempDir();
  const run = (life) =>
    promisify(execFile)(process.execPath, [CHILD, scenario, backend, directory, life], { timeout: 25_000 });
  await expect(run("first")).rejects.toMatchObject({ signal: "SIGKILL", stderr: "" });
  expect((await run("second")).stderr).toBe("");
  const repo = await (backend === "sqlite" ? sqliteRepo : jsonlRepo)(join(directory, "store"));
  const lanes = await readSnapshots(await repo.open("s", { readOnly: true }), { now: 0 });
  await repo.close();
  const effects = readFileSync(join(directory, "effects"), "utf8").trim().split("\n");
  return { effects, lanes, main: lanes.find(({ lane }) => lane === "main") };
}

const withRole = ({ transcript }, role) => transcript.filter(({ message }) => message.role === role);

describe.each(["sqlite", "jsonl"])("a host on %s that is killed", (backend) => {
  test("between a run's end and onResult calls it after the restart", async () => {
    expect((await killAndRestart("result", backend)).effects).toEqual(["completed: re: a"]);
  });

  test("inside onResult calls it again", async () => {
    const { effects } = await killAndRestart("delivery", backend);
    expect(effects).toEqual(["completed: re: a", "completed: re: a"]);
  });

  test("answers, once, a message that came as a run ended and was delivered again", async () => {
    const { effects, main } = await killAndRestart("send", backend);
    expect(effects).toEqual(["failed: provider_error", "completed: re: b"]);
    expect(lines(withRole(main, "user").map(({ message }) => message))).toEqual(["user: a", "user: b"]);
  });

  test("with one free and two gated calls runs the free and the approved one once each", async () => {
    const { effects, main } = await killAndRestart("approval", backend);
    expect(effects).toEqual(["free", "yes", "completed: done"]);
    expect(withRole(main, "toolResult").map(({ approval }) => approval)).toMatchObject([
      undefined,
      { decision: "approved", by: "first" },
      { decision: "denied", by: "first", reason: "too much" },
    ]);
  });

  test("after a subagent's first tool goes on with the same child", async () => {
    const { effects, lanes } = await killAndRestart("subagent", backend);
    expect(effects).toEqual(["one", "two", "completed: re: child done"]);
    expect(lanes).toHaveLength(2);
  });

  test("at turn 5 of a child that spends $0.10 a turn still stops it at its parent's $1", async () => {
    const { effects, main } = await killAndRestart("spend", backend);
    expect(effects).toEqual([...Array(10).fill("turn"), "failed: limit_reached"]);
    expect(main.lastResult.usage.cost.total).toBeCloseTo(1);
  });
});
