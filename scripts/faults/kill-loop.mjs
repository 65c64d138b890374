import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Random } from "../../packages/simulator/dist/world/random.js";
import { audit, finishAndAudit } from "./audit.mjs";
import { runChild } from "./start-child.mjs";

const KILLS_PER_STORE = 10;

/**
 * Kills the workload with SIGKILL again and again, and audits its store after each kill. The seed fixes the aim;
 * the operating system decides exactly where each kill lands.
 * @returns How often a kill left an operation in each state.
 * @throws If an audit fails, naming a directory that keeps the store and its journal.
 */
export async function killRepeatedly(backend, kills, seed) {
  const random = new Random(seed);
  const states = {};
  for (let done = 0; done < kills; ) {
    const directory = mkdtempSync(join(tmpdir(), "keelson-kills-"));
    const journal = [];
    try {
      for (const end = Math.min(kills, done + KILLS_PER_STORE); done < end; done++) {
        journal.push(...(await killOnce({ backend, directory, name: done }, random)));
        for (const at of await audit(backend, directory, journal)) states[at] = (states[at] ?? 0) + 1;
      }
      await finishAndAudit(backend, directory, journal);
    } catch (cause) {
      writeFileSync(join(directory, "journal.txt"), journal.join("\n"));
      throw new Error(`Kill ${done + 1} of seed ${seed} on ${backend} failed its audit. See ${directory}.`, {
        cause,
      });
    }
    rmSync(directory, { recursive: true });
  }
  return states;
}

async function killOnce(task, random) {
  // Counting lines keeps the aim on a busy machine. Early ones hit the recovery, and the delay spreads the rest.
  const lines = random.between(1, random.pick([3, 30]));
  const delayMs = random.between(0, random.pick([3, 25]));
  const onLine = (child, count) => count === lines && setTimeout(() => child.kill("SIGKILL"), delayMs);
  const { said, signal } = await runChild({ ...task, rounds: 1_000_000 }, { onLine });
  assert.equal(signal, "SIGKILL", `the child hung or ended by itself, after saying: ${said.at(-1)}`);
  return said;
}
