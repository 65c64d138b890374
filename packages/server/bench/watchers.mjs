// Times runs on a server with no watchers and with 500, of which 50 never read, and reports its memory.
// Usage: node --expose-gc packages/server/bench/watchers.mjs
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { get } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "@keelson/server";
import { createHost, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";

const [WATCHERS, STALLED, ROUNDS, RUNS_PER_ROUND] = [500, 50, 12, 3];
// A fast model: 2,000 deltas in two seconds, at a pace of its own, as a socket would deliver them.
const [DELTAS, DELTAS_PER_TICK, TICK_MS] = [2000, 20, 20];

async function* answer() {
  const startedAt = performance.now();
  for (let tick = 1; tick <= DELTAS / DELTAS_PER_TICK; tick++) {
    for (let count = 0; count < DELTAS_PER_TICK; count++) yield "word ";
    const earlyMs = startedAt + tick * TICK_MS - performance.now();
    if (earlyMs > 0) await sleep(earlyMs);
  }
}

async function measure() {
  const directory = mkdtempSync(join(tmpdir(), "keelson-watchers-"));
  const repo = await sqliteRepo(join(directory, "store.db"));
  const script = scriptedModels(() => ({ text: answer() }), { check: false, model: { contextWindow: 1e9 } });
  // A scripted model keeps each request, and this callback would keep all that its response was made of.
  const models = {
    ...script,
    stream: ({ onKeepAlive: _, ...request }, onFrame) => script.stream(request, onFrame),
  };
  const host = await createHost({ repo, agent: () => ({ models }), idleMs: 600_000 });
  const server = await serve({ host });
  const run = async (sessionId) => {
    const startedAt = performance.now();
    await unwrap(await host.send(sessionId, "Go")).answer();
    return performance.now() - startedAt;
  };
  await run("watched");
  await run("unwatched");
  const watchers = fork(new URL(import.meta.url), [server.url, server.token]);
  await once(watchers, "message");

  // The two sessions take turns, so that a busy machine slows both alike.
  const times = { unwatched: [], watched: [] };
  for (let round = 1; round <= ROUNDS; round++) {
    times.unwatched.push(await run("unwatched"));
    for (let count = 0; count < RUNS_PER_ROUND; count++) times.watched.push(await run("watched"));
    await sleep(500);
    globalThis.gc();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    console.log(
      `${round * RUNS_PER_ROUND} watched runs: ${((heapUsed + arrayBuffers) / 1e6).toFixed(1)} MB live`,
    );
  }
  for (const [name, list] of Object.entries(times)) {
    console.log(`${name}: median run ${list.sort((a, b) => a - b)[list.length >> 1].toFixed(0)} ms`);
  }
  watchers.send("report");
  await once(watchers, "exit");
  await server.close();
  await host.close();
  await repo.close();
  rmSync(directory, { recursive: true });
}

async function watch(url, token) {
  const received = Array(WATCHERS - STALLED).fill(0);
  const stalled = [];
  const connect = (index) =>
    new Promise((resolve) => {
      get(
        `${url}/api/sessions/watched/watch`,
        { headers: { authorization: `Bearer ${token}` } },
        (response) => {
          if (index >= received.length) stalled.push(response);
          else
            response.on("data", ({ length }) => (received[index] += length)).on("end", () => connect(index));
          resolve();
        },
      );
    });
  for (let index = 0; index < WATCHERS; index++) await connect(index);
  process.send("ready");
  await once(process, "message");
  console.log(
    `${stalled.length} watchers stalled; each other one read at least ${(Math.min(...received) / 1e6).toFixed(1)} MB`,
  );
  process.exit();
}

await (process.send ? watch(...process.argv.slice(2)) : measure());
