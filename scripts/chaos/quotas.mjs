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
import { conclude, say } from "./report.mjs";
import { PRICED, quotasOf, USAGE } from "./tenants.mjs";
import { describeQuotas, findQuotaViolations } from "./verify-quotas.mjs";

const TIME_LIMIT_MS = 285_000;
const WORKERS = 3;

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

const requests = [];
const kills = [];
const restarts = [];

const provider = await startModelServer(
  async ({ system: worker, messages }) => {
    const tenant = messages[0].text;
    requests.push({ at: performance.now(), tenant });
    if (requests.length >= plan.killsAt[kills.length]) kill(worker);
    await sleep(plan.responseMs);
    const isLast = plan.tenants[tenant].requestsEach === 1 || messages.some(({ role }) => role === "tool");
    return isLast ? { text: "Done", usage: USAGE } : { toolCalls: [{ name: "lookup" }], usage: USAGE };
  },
  { record: false },
);

const fleet = await startFleet({
  size: WORKERS,
  program: new URL("quota-worker.mjs", import.meta.url),
  concurrency: plan.concurrency,
  model: provider.model("openai", PRICED),
  quotas: flags["without-quotas"] ? {} : quotasOf(plan),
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

for (const line of describeQuotas(plan, { requests, runs })) say(line);
conclude(
  fleet,
  findQuotaViolations({ ...plan, workers: WORKERS, mayWait: flags.quick }, { requests, kills, runs, sentAt }),
);

/** Kills the worker whose request has just arrived, so that each kill leaves one billed and unanswered. */
function kill(name) {
  const place = fleet.workers.findIndex((worker) => worker.name === name && !worker.child.killed);
  if (place < 0) return;
  fleet.workers[place].child.kill("SIGKILL");
  kills.push({ at: performance.now() });
  restarts.push(fleet.start(place));
  say(`SIGKILL to ${name}, during request ${requests.length}`);
}
