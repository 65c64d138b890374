// Restarts a host that its sessions kill, or that is killed at random, and says what came of it.
import { spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";

const CHILD = join(import.meta.dirname, "poison-host.mjs");

/** One life of the host. Gives what it said, and whether it closed by itself. */
export async function startOnce(scenario, killAfterMs) {
  const flags = scenario.how === "heap" ? ["--max-old-space-size=100"] : [];
  const child = spawn(process.execPath, [...flags, CHILD, JSON.stringify(scenario)], { timeout: 120_000 });
  const events = [];
  let stderr = "";
  let timer;
  child.stderr.on("data", (chunk) => {
    stderr += chunk;
  });
  createInterface(child.stdout).on("line", (line) => {
    const event = JSON.parse(line);
    if (!event.ready) events.push(event);
    else if (killAfterMs !== undefined) timer = setTimeout(() => child.kill("SIGKILL"), killAfterMs);
  });
  const [code, signal] = await new Promise((resolve) => child.on("close", (...end) => resolve(end)));
  clearTimeout(timer);
  if (signal === "SIGTERM" || (code === 1 && scenario.how !== "throw"))
    throw new Error(`The host hung or failed. ${stderr}`);
  return { events, closed: code === 0 };
}

/**
 * Starts each worker until it closes by itself. Each start sends every message again, as a webhook's sender would.
 * `starts` is one more than the deaths.
 */
export async function outlastKillers({ healthy, killers, workers = 1, ...scenario }) {
  const sends = Array.from({ length: healthy }, (_, index) => `healthy-${index}`);
  sends.splice(healthy / 2, 0, ...Object.keys(killers));
  const events = [];
  let starts = 1;
  const supervise = async () => {
    while (starts <= 20) {
      const life = await startOnce({ ...scenario, killers, sends });
      events.push(...life.events);
      if (life.closed) return;
      starts++;
    }
    throw new Error("The host still dies at its twentieth start.");
  };
  await Promise.all(Array.from({ length: workers }, supervise));
  return { starts, ...summarize(events) };
}

/** Kills a host with one long run up to `maxLifeMs` after each start, and then lets the run end. */
export async function killAtRandom({ kills, seed, maxLifeMs, ...scenario }) {
  const events = [];
  for (let kill = 0, state = seed; kill < kills; kill++) {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    const life = await startOnce({ ...scenario, turns: 1e6, sends: ["long"] }, (state / 2 ** 32) * maxLifeMs);
    events.push(...life.events);
  }
  events.push(...(await startOnce({ ...scenario, turns: 1, sends: ["long"] })).events);
  return summarize(events);
}

function summarize(events) {
  const completed = events.filter(({ result, text }) => result === "completed" && text === "done");
  return {
    completed: new Set(completed.map(({ id }) => id)).size,
    errors: events.filter(({ error }) => error),
  };
}
