// Three workers and 200 sessions share a provider's rate limit and three tenants' budgets, while workers are killed. The
// minutes, the processes, the store, pi-ai and its socket are all real. The provider keeps its own count and bill, and
// only those are judged. It exits with 1 if a promise was broken, or if the runs do not end in time.
//
//   --quick           A small run, which stops once each run has ended or waits for a quota.
//   --without-quotas  Gives the workers no quotas, so that the checks can be seen to fail.
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { createCluster } from "@keelson/cluster";
import { unwrap } from "keelson";
import { startModelServer } from "../model-server.mjs";
import { startFleet } from "./fleet.mjs";
import { findQuotaViolations, mostInAMinute } from "./verify-quotas.mjs";

const TIME_LIMIT_MS = 285_000;
const WORKERS = 3;
/** Each response is billed this many tokens, which at the model's price are one cent. */
const OUTPUT_TOKENS = 100;

const { values: flags } = parseArgs({
  options: { quick: { type: "boolean" }, "without-quotas": { type: "boolean" } },
});

/** `paced` has to wait for its budget, `capped` spends all of its own, and `roomy` has plenty. They send in that order. */
const plan = flags.quick
  ? {
      requestsPerMinute: 36,
      concurrency: 1,
      responseMs: 20,
      killsAt: [10],
      tenants: {
        paced: { sessions: 14, requestsEach: 1, per: "minute", cents: 4 },
        capped: { sessions: 12, requestsEach: 2, per: "month", cents: 10 },
        roomy: { sessions: 14, requestsEach: 2, per: "day", cents: 100 },
      },
    }
  : {
      requestsPerMinute: 120,
      concurrency: 3,
      responseMs: 300,
      killsAt: [10, 50, 100, 150],
      tenants: {
        paced: { sessions: 60, requestsEach: 1, per: "minute", cents: 18 },
        capped: { sessions: 80, requestsEach: 2, per: "month", cents: 40 },
        roomy: { sessions: 60, requestsEach: 2, per: "day", cents: 200 },
      },
    };

const say = (line) => console.log(`${(performance.now() / 1000).toFixed(1).padStart(6)} s  ${line}`);
const requests = [];
const kills = [];
const restarts = [];

const provider = await startModelServer(
  async ({ system: worker, messages }) => {
    const tenant = messages[0].text;
    requests.push({ at: performance.now(), tenant });
    if (requests.length >= plan.killsAt[kills.length]) kill(worker);
    await sleep(plan.responseMs);
    const usage = { output: OUTPUT_TOKENS };
    const isLast = plan.tenants[tenant].requestsEach === 1 || messages.some(({ role }) => role === "tool");
    return isLast ? { text: "Done", usage } : { toolCalls: [{ name: "lookup" }], usage };
  },
  { record: false },
);

const quotasOf = ([tenant, { per, cents }]) => [
  tenant,
  [
    { key: "provider", per: "minute", requests: plan.requestsPerMinute },
    { key: `tenant/${tenant}`, per, costUsd: cents / 100 },
  ],
];
const fleet = await startFleet({
  size: WORKERS,
  program: new URL("quota-worker.mjs", import.meta.url),
  concurrency: plan.concurrency,
  model: provider.model("openai", {
    maxTokens: OUTPUT_TOKENS,
    cost: { input: 0, output: 1e6 / OUTPUT_TOKENS / 100, cacheRead: 0, cacheWrite: 0 },
  }),
  quotas: flags["without-quotas"] ? {} : Object.fromEntries(Object.entries(plan.tenants).map(quotasOf)),
});
const front = await createCluster({ url: fleet.postgres.url });

for (const [tenant, { sessions }] of Object.entries(plan.tenants)) {
  const send = async (_, index) => unwrap(await front.send(`${tenant}/${index}`, tenant));
  await Promise.all(Array.from({ length: sessions }, send));
  say(`${tenant} has sent its ${sessions} messages`);
}

const sentAt = performance.now();

const isOver = ({ status, endedAt }) => endedAt !== undefined || (flags.quick && status === "waiting");
let runs;
for (let toldAt = 0; ; await sleep(200)) {
  ({ runs } = await front.repo.runs({ limit: 1000 }));
  if (runs.every(isOver) || performance.now() > TIME_LIMIT_MS) break;
  if (performance.now() - toldAt < 30_000) continue;
  toldAt = performance.now();
  say(`${requests.length} requests so far, and ${runs.filter((run) => !isOver(run)).length} runs to go`);
}
await Promise.all(restarts);

say(`the provider saw ${requests.length} requests, and at most ${mostInAMinute(requests)} in any minute`);
for (const [tenant, { per, cents }] of Object.entries(plan.tenants)) {
  const own = requests.filter((request) => request.tenant === tenant);
  const ends = {};
  for (const { sessionId, status, error } of runs) {
    if (sessionId.startsWith(tenant)) ends[error?.code ?? status] = (ends[error?.code ?? status] ?? 0) + 1;
  }
  const billed =
    per === "minute" ? `at most ${mostInAMinute(own)} cents in any minute` : `${own.length} cents`;
  const lastAt = ((own.at(-1)?.at ?? 0) / 1000).toFixed(0);
  say(`${tenant}: ${billed}, of ${cents} a ${per}; last request at ${lastAt} s; ${JSON.stringify(ends)}`);
}
for (const { name, message } of fleet.readLog().slice(0, 5)) say(`a worker reported ${name}: ${message}`);

const violations = [
  ...findQuotaViolations(
    { ...plan, workers: WORKERS, mayWait: flags.quick },
    { requests, kills, runs, sentAt },
  ),
  ...fleet.crashed().map(() => "a worker crashed"),
];
for (const violation of violations) say(`VIOLATION: ${violation}`);
say(violations.length > 0 ? `FAILED: ${violations.length} violations` : "PASSED");
process.exit(violations.length > 0 ? 1 : 0);

/** Kills the worker whose request has just arrived, so that each kill leaves one billed and unanswered. */
function kill(name) {
  const place = fleet.workers.findIndex((worker) => worker.name === name && !worker.child.killed);
  if (place < 0) return;
  fleet.workers[place].child.kill("SIGKILL");
  kills.push({ at: performance.now() });
  restarts.push(fleet.start(place));
  say(`SIGKILL to ${name}, during request ${requests.length}`);
}
