// Reads a run with 300 results of 1 MB through every route and every reading command, each under a 200 MB heap.
// Usage: node scripts/faults/large-reads.mjs [--stores sqlite,jsonl,postgres] [--kinds details,text,image]
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { postgresRepo } from "@keelson/storage-postgres";
import { jsonlRepo, sqliteRepo } from "keelson";
import { startPostgres } from "../postgres.mjs";
import { KINDS, storeLargeRun } from "./large-run.mjs";

const BIN = fileURLToPath(new URL("../../packages/cli/bin/keelson.js", import.meta.url));
const { values: flags } = parseArgs({
  options: {
    stores: { type: "string", default: "sqlite,jsonl,postgres" },
    kinds: { type: "string", default: Object.keys(KINDS).join() },
  },
});

function keelson(store, args) {
  const command = ["--max-old-space-size=200", BIN, ...args, "--store", store];
  return spawn(process.execPath, command, { stdio: ["ignore", "pipe", "ignore"] });
}

/** Runs one read, which gives the bytes that it got, and prints a line about it. */
async function report(what, read) {
  const startedAt = performance.now();
  const outcome = await read().catch((error) => {
    process.exitCode = 1;
    return `FAILED: ${error.message}`;
  });
  console.log(
    `  ${what.padEnd(28)} ${((performance.now() - startedAt) / 1000).toFixed(1).padStart(5)} s  ${outcome}`,
  );
}

async function sizeOf(chunks, isLast = () => false) {
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (isLast(chunk)) break;
  }
  return `${(bytes / 1e6).toFixed(1)} MB`;
}

async function readRoutes(store, { runId, resultIds }) {
  const server = keelson(store, ["serve", "--port", "0", "--token", "t"]);
  const exited = once(server, "exit");
  const [url] = await once(createInterface(server.stdout), "line");
  const get = async (path) => {
    const response = await fetch(`${url}/api${path}`, { headers: { authorization: "Bearer t" } });
    if (!response.ok) throw new Error(`status ${response.status}`);
    const endsSnapshot = (chunk) => path.endsWith("/watch") && Buffer.from(chunk).includes("\n\n");
    return sizeOf(response.body, endsSnapshot);
  };
  /** How long the smallest request takes meanwhile shows how long the event loop is held. */
  const getBesideOthers = async (path) => {
    let [isDone, slowestMs] = [false, 0];
    const reading = get(path).finally(() => {
      isDone = true;
    });
    const asking = async () => {
      while (!isDone) {
        const startedAt = performance.now();
        await get("");
        slowestMs = Math.max(slowestMs, performance.now() - startedAt);
        await sleep(5);
      }
    };
    const [size] = await Promise.all([reading, asking()]);
    return `${size}; others waited up to ${Math.round(slowestMs)} ms`;
  };
  const routes = {
    sessions: "/sessions",
    entries: "/sessions/s/entries",
    entry: `/sessions/s/entries/${resultIds[0]}`,
    tree: "/sessions/s/tree",
    runs: "/sessions/s/runs",
    run: `/sessions/s/runs/${runId}`,
    "chat history": "/chat/s/messages",
    "chat resume": "/chat/s/stream",
    watch: "/sessions/s/watch",
  };
  try {
    await get("");
    for (const [name, path] of Object.entries(routes))
      await report(`GET ${name}`, () => getBesideOthers(path));
    const crowd = () => Promise.all(Array.from({ length: 40 }, () => get(routes.entries)));
    await report("GET entries, 40 at once", async () => `${(await crowd())[0]} each`);
  } finally {
    server.kill("SIGKILL");
    await exited;
  }
}

async function runCommands(store, file) {
  const commands = [
    ["ls"],
    ["show", "s"],
    ["show", "s", "--all"],
    ["show", "s", "--json"],
    ["show", "s", "--tree"],
    ["check"],
    ["migrate"],
    ["fork", "s", "--lane", "main"],
    ["export", file, "--session", "s"],
    ["import", file, "--session", "copy"],
  ];
  for (const args of commands) {
    await report(args.join(" ").replace(` ${file}`, ""), async () => {
      const child = keelson(store, args);
      const [size, [code, signal]] = await Promise.all([sizeOf(child.stdout), once(child, "exit")]);
      if (code !== 0) throw new Error(`it ended with ${code ?? signal}`);
      return size;
    });
  }
}

for (const backend of flags.stores.split(",")) {
  for (const kind of flags.kinds.split(",")) {
    const directory = mkdtempSync(join(tmpdir(), "keelson-large-"));
    const postgres = backend === "postgres" ? await startPostgres({ fsync: "off" }) : undefined;
    try {
      const place = postgres?.url ?? join(directory, "store");
      const repo = await { sqlite: sqliteRepo, jsonl: jsonlRepo, postgres: postgresRepo }[backend](place);
      const run = await storeLargeRun(repo, "s", { count: 300, bytes: 1e6, kinds: [kind], open: true });
      await repo.close();
      console.log(`${backend}, large ${kind}`);
      const store = backend === "jsonl" ? `jsonl:${place}` : place;
      await readRoutes(store, run);
      await runCommands(store, join(directory, "export.jsonl"));
    } finally {
      await postgres?.remove();
      rmSync(directory, { recursive: true, force: true });
    }
  }
}
