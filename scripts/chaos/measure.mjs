// Measures the figures of docs/deployment.md: three workers, a node that only sends, and PostgreSQL, on this machine.
import { once } from "node:events";
import { availableParallelism } from "node:os";
import { createCluster } from "@keelson/cluster";
import { statements } from "./count-statements.mjs";
import { startFleet } from "./fleet.mjs";

const REPEATS = 3;
const WORKLOADS = [
  { name: "Long runs", sessions: 60, messages: 1, turns: 50 },
  { name: "Chat", sessions: 60, messages: 10, turns: 1 },
];

const fleet = await startFleet({ size: 3, concurrency: 100 });
const front = await createCluster({ url: fleet.postgres.url });
const [{ server_version }] = await fleet.sql("SHOW server_version");
console.log(`${availableParallelism()} cores, Node ${process.version}, PostgreSQL ${server_version}\n`);
console.log("| Workload | Turns a second | Commits a turn | Round trips a turn |\n| --- | --- | --- | --- |");

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
let runs = 0;
for (const workload of WORKLOADS) {
  const results = [];
  for (let repeat = 0; repeat < REPEATS; repeat++) results.push(await measure(workload));
  const [rate, commits, roundTrips] = results.sort(([a], [b]) => a - b)[Math.floor(REPEATS / 2)];
  const { name, sessions, messages, turns } = workload;
  const what = `${name}: ${sessions} sessions × ${counted(messages, "message")} × ${counted(turns, "turn")}`;
  console.log(`| ${what} | ${rate.toFixed(0)} | ${commits.toFixed(1)} | ${roundTrips.toFixed(1)} |`);
}
process.exit();

async function measure({ sessions, messages, turns }) {
  const prefix = `run-${runs++}`;
  const before = await countAll();
  const start = performance.now();
  const converse = async (_, index) => {
    for (let message = 0; message < messages; message++) {
      const sent = await front.send(`${prefix}-${index}`, `turns ${turns}`);
      const result = sent.ok ? await sent.value.answer() : sent;
      if (result.kind !== "completed") throw new Error(`A run did not complete: ${JSON.stringify(result)}`);
    }
  };
  await Promise.all(Array.from({ length: sessions }, converse));
  const seconds = (performance.now() - start) / 1000;
  const after = await countAll();
  const total = sessions * messages * turns;
  return [
    total / seconds,
    (after.commits - before.commits) / total,
    (after.roundTrips - before.roundTrips) / total,
  ];
}

async function countAll() {
  const total = { ...statements };
  for (const { child } of fleet.workers) {
    child.send("count");
    const [counts] = await once(child, "message");
    for (const key in total) total[key] += counts[key];
  }
  return total;
}
