import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { startPostgres } from "../postgres.mjs";
import { startProxy } from "./proxy.mjs";

/**
 * A PostgreSQL server with its default settings, and worker processes on it. All go when this process does. Each worker
 * runs `program`, and is handed the other options. The one in the place `proxied` connects through `fleet.proxy`.
 */
export async function startFleet({ size, program, proxied, ...options }) {
  const directory = mkdtempSync(join(tmpdir(), "keelson-chaos-"));
  const logFile = join(directory, "log.jsonl");
  writeFileSync(logFile, "");
  const children = [];
  process.once("exit", () => {
    for (const child of children) child.kill("SIGKILL");
    rmSync(directory, { recursive: true, force: true });
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
  const postgres = await startPostgres();
  const pool = new pg.Pool({ connectionString: postgres.url, options: "-c search_path=keelson", max: 1 });
  pool.on("error", () => {});

  const fleet = {
    postgres,
    proxy: proxied === undefined ? undefined : await startProxy(postgres.port),
    workers: [],
    sql: async (text, values) => (await pool.query(text, values)).rows,
    /** What the workers have done, the dead ones too. */
    readLog: follow(logFile),
    /** The workers that ended without being told to. */
    crashed: () =>
      children.filter((child) => ![null, "SIGKILL"].includes(child.exitCode ?? child.signalCode)),
    /** Starts a worker in one of the places. */
    async start(place) {
      const name = `worker-${children.length}`;
      const url = new URL(`${postgres.url}?application_name=${name}`);
      if (place === proxied) url.port = fleet.proxy.port;
      const settings = { url, logFile, name, ...options };
      const child = fork(program, {
        env: { ...process.env, WORKER_SETTINGS: JSON.stringify(settings) },
      });
      children.push(child);
      const [first] = await Promise.race([once(child, "message"), once(child, "exit")]);
      if (first !== "ready") throw new Error(`${name} did not start.`);
      fleet.workers[place] = { name, child };
    },
  };
  await Promise.all(Array.from({ length: size }, (_, place) => fleet.start(place)));
  return fleet;
}

/** Gives a function that gives all the records of a growing file, and reads only the new ones. */
function follow(file) {
  const descriptor = openSync(file);
  const records = [];
  let unfinished = "";
  return () => {
    const lines = (unfinished + readFileSync(descriptor, "utf8")).split("\n");
    unfinished = lines.pop();
    for (const line of lines) records.push(JSON.parse(line));
    return records;
  };
}
