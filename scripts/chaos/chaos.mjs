// Sends messages to 500 sessions on three workers, in rounds, and breaks something in the middle of each round. Two tenants
// meanwhile work under quotas. It exits with 1 if a promise was broken, if a fault or a case never came about, or if the
// work is not done in time.
import { setTimeout } from "node:timers/promises";
import { createCluster } from "@keelson/cluster";
import { value } from "keelson";
import { countCases, findMissingCases } from "./cases.mjs";
import { PROXIED, planFaults } from "./faults.mjs";
import { startFleet } from "./fleet.mjs";
import { judgeMetered, playMetered, QUOTAS } from "./metered.mjs";
import { conclude, say } from "./report.mjs";
import { quotasOf } from "./tenants.mjs";
import { startTraffic } from "./traffic.mjs";
import { findFaultViolations, findViolations } from "./verify.mjs";
import { findWaitViolations } from "./verify-waits.mjs";

const SESSIONS = 500;
const SENDERS = 50;
const TIME_LIMIT_MS = 290_000;

const fleet = await startFleet({
  size: 3,
  program: new URL("worker.mjs", import.meta.url),
  proxied: PROXIED,
  concurrency: 200,
  quotas: quotasOf(QUOTAS),
});
const front = await createCluster({ url: fleet.postgres.url, onError: () => {} });
const traffic = startTraffic(front, fleet.readLog);
const { sessions, metered } = traffic;
const { rounds, faults } = planFaults(fleet);
const allSent = () => [...sessions.values()].flatMap(({ sent }) => sent);

void setTimeout(TIME_LIMIT_MS).then(() => {
  const open = [...allSent(), ...metered].filter(({ answer }) => !answer);
  conclude(fleet, [`out of time, with ${open.length} messages unanswered, such as "${open[0]?.text}"`]);
});

const metering = playMetered(traffic);
for (const [round, fault] of rounds.entries()) await playRound(round, fault);
await Promise.all([metering, traffic.finished()]);
say(`${allSent().length + metered.length} messages have their answers`);
while ((await front.repo.list({ pending: true, limit: 1 })).length > 0) await setTimeout(200);

for (const [id, record] of sessions) {
  const session = await front.repo.open(id, { readOnly: true });
  record.entries = await session.scanEntries();
  record.runIds = (await session.scanValues(value("keelson.result"))).map(({ key }) => key);
  await session.close();
}
const log = fleet.readLog();
const quotas = judgeMetered(metered, log);
const cases = countCases({ sent: allSent(), metered, log, faults });
for (const [name, count] of Object.entries(cases)) say(`${String(count).padStart(5)} × ${name}`);
for (const line of quotas.lines) say(line);
conclude(fleet, [
  ...findFaultViolations(faults, log),
  ...findMissingCases(cases),
  ...quotas.violations,
  ...findWaitViolations(allSent(), log, faults),
  ...findViolations(sessions, log, metered),
]);

/** A message to two in five sessions. Progress sets the fault off, so it meets work on a machine of any speed. */
async function playRound(round, fault) {
  const waiting = Array.from({ length: SESSIONS }, (_, index) => `session-${index}`).filter(
    (_, index) => (index + round) % 5 < 2,
  );
  const middle = waiting.length / 2;
  let faulting;
  const sender = async () => {
    for (let id = waiting.pop(); id; id = waiting.pop()) {
      if (waiting.length === middle) faulting = fault();
      await traffic.send(id, `round ${round}`);
    }
  };
  await Promise.all(Array.from({ length: SENDERS }, sender));
  await faulting;
}
