// One measurement, in a process of its own. It takes a job as JSON, checks what was stored, and prints its figures.
import assert from "node:assert/strict";
import { measure, sizeOf } from "./measure.mjs";
import { DELTA, KILOBYTE } from "./script.mjs";

const job = JSON.parse(process.argv[2]);
const { plan, directory } = job;
const load = () => import(`./subjects/${job.runtime}.mjs`);

/** How many messages follow the compaction in the reopen workload. */
const RECENT = 50;

/** The clock runs from the first prompt until the store is closed, so work that is put off is counted too. */
async function run() {
  const subject = await load();
  const names = plan.lanes ? Array.from({ length: plan.lanes }, (_, at) => `lane${at}`) : ["main"];
  const opened = await subject.open(job);
  const lanes = [];
  for (const name of names) lanes.push(await opened.lane(name));
  // The first request loads the provider's SDK, which is no cost of a turn.
  if (job.served)
    await (await import("@mariozechner/pi-ai")).completeSimple(job.served, WARM_UP, { apiKey: "none" });

  let heard = 0;
  if (plan.deltas)
    await lanes[0].subscribe((delta) => {
      if (delta === DELTA) heard++;
    });
  const figures = await measure(async () => {
    await Promise.all(lanes.map((lane) => lane.run()));
    await opened.close();
  });
  const storedBytes = sizeOf(directory);

  const reopened = await subject.open(job);
  for (const name of names) {
    const messages = await (await reopened.lane(name)).messages();
    const results = messages.filter(({ role, text }) => role === "toolResult" && text === KILOBYTE);
    assert.equal(results.length, (plan.turns ?? 0) * (plan.width ?? 1));
    assert.ok(messages.at(-1).text === DELTA.repeat(plan.deltas ?? 1), "The answer was not stored whole");
  }
  await reopened.close();
  return { ...figures, storedBytes, heard };
}

const WARM_UP = { messages: [{ role: "user", content: "Warm up", timestamp: 0 }] };

async function reopen() {
  const subject = await load();
  // Keelson loads its native addons on first use, and the others on import. Neither is part of this figure.
  if (job.runtime === "keelson") await (await subject.open({ ...job, directory: job.scratch })).close();
  let opened;
  let shown;
  const figures = await measure(async () => {
    opened = await subject.open(job);
    shown = await (await opened.lane("main")).snapshot();
  });
  assert.ok(shown === RECENT || shown === RECENT + 1, `The snapshot has ${shown} entries`);
  await opened.close();
  return figures;
}

const KINDS = {
  run,
  chat: async () => (await import("./chat/trial.mjs")).chat(job),
  relay: async () => (await import("./chat/relay.mjs")).relay(job),
  paced: async () => (await import("./paced.mjs")).paced(job),
  reopen,
  build: async () => (await load()).build(job, plan.reopens - RECENT, RECENT),
  import: () => measure(() => import(job.package)),
  hostBuild: async () => (await import("./host.mjs")).buildWaiting(job),
  hostStart: async () => (await import("./host.mjs")).startOnWaiting(job),
  hostPark: async () => (await import("./host.mjs")).park(job),
  commit: async () => (await import("./raw-commit.mjs")).rawCommits(job, plan.commits),
};

console.log(JSON.stringify((await KINDS[job.kind]()) ?? {}));
// A peer may leave timers running.
process.exit(0);
