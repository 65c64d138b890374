import { fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { buildSync } from "esbuild";
import { expect, onTestFinished, vi } from "vitest";
import { workRows } from "../../../session/test/work-rows.ts";
import { tempDir } from "../support.ts";
import { countsOf, EFFECTS, effectsOf } from "./ledger.ts";

const FOLLOW_UP_MS = 500;
const KILLED = { signal: "SIGKILL", stderr: "" };

/** The example as plain JavaScript, since each process would otherwise take a second to compile it. */
function compileBot(directory) {
  const outfile = join(directory, "support-bot.mjs");
  const root = join(import.meta.dirname, "../../../..");
  buildSync({ entryPoints: [join(root, "docs/examples/support-bot.ts")], outfile, format: "esm" });
  symlinkSync(join(root, "node_modules"), join(directory, "node_modules"));
  return pathToFileURL(outfile).href;
}

/** Takes one ticket through eleven processes, and kills each. `repo` reads the store from outside. */
export async function killAtEachStage(backend, location, repo) {
  onTestFinished(() => repo.close());
  const directory = tempDir();
  const ledger = join(directory, "ledger");
  writeFileSync(ledger, "");
  const settings = { botUrl: compileBot(directory), backend, location, ledger, followUpMs: FOLLOW_UP_MS };
  const attempts = () =>
    readFileSync(ledger, "utf8")
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  const lastKey = () => attempts().at(-1)[0];

  function start(dieAt, ...commands) {
    const args = [JSON.stringify({ ...settings, dieAt })];
    const child = fork(join(import.meta.dirname, "worker.mjs"), args, { silent: true, execArgv: [] });
    onTestFinished(() => void child.kill("SIGKILL"));
    let stderr = "";
    child.stderr.on("data", (data) => (stderr += data));
    // It may be dead by then.
    child.on("message", () => commands.map((command) => child.send(command, () => {})));
    return { child, ended: once(child, "close").then(([, signal]) => ({ signal, stderr })) };
  }

  /** Runs a process until it kills itself at a place that matches. */
  async function dieAt(place, effects, ...commands) {
    expect(await start(place, ...commands).ended, place).toEqual(KILLED);
    expect(effectsOf(attempts()), place).toEqual(EFFECTS.slice(0, effects));
  }

  /** Runs a process until the index holds only these rows, and kills it. */
  async function killAtRest(...rows) {
    const { child, ended } = start();
    const keys = async () => (await workRows(repo)).map(({ key }) => key);
    await vi.waitFor(async () => expect(await keys()).toEqual(rows), { timeout: 45_000, interval: 20 });
    child.kill("SIGKILL");
    expect(await ended).toEqual(KILLED);
  }

  // Whoever had no reply to a command delivers it again. Where two places race, the first is the kill's.
  const order = { kind: "send", message: "Please send order 7.", id: "mail-1" };
  await dieAt("after invoice", 1, order);
  await dieAt("waiting for signal", 1, order);
  const paid = { kind: "signal", name: "paid/7", value: { cents: 4500 }, id: "webhook-1" };
  await dieAt("stored signal|before tell", 1, paid);
  await dieAt("after tell", 2, paid);
  await killAtRest(`wait/external/${lastKey()}`);
  await dieAt("after tell", 3, { kind: "resolve", invocationId: lastKey(), result: "The lid is cracked." });
  await killAtRest(`wait/approval/${lastKey()}`);
  const edit = { kind: "approve", invocationId: lastKey(), args: { order: "7", cents: 1500 } };
  await dieAt("after refund", 4, edit);
  await dieAt("waiting for sleep|before tell", 4, edit);
  await dieAt("after tell", 5);
  await killAtRest();

  expect(effectsOf(attempts())).toEqual(EFFECTS);
  // Each was cut off once before its outcome was stored, and the other kills repeated none.
  expect(countsOf(attempts())).toEqual([2, 2, 2, 2, 2]);
}
