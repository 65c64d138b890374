// Sends messages to 500 sessions on three workers, in rounds, and breaks something in the middle of each round.
// It exits with 1 if a promise was broken, if a fault hit nothing, or if the work is not done in time.
import { setTimeout } from "node:timers/promises";
import { createCluster } from "@keelson/cluster";
import { value } from "keelson";
import { startFleet } from "./fleet.mjs";
import { findViolations } from "./verify.mjs";

const SESSIONS = 500;
const SENDERS = 50;
const TIME_LIMIT_MS = 290_000;
const TAKEOVER_LIMIT_MS = 30_000;

const HELD_BY = `SELECT sessions.id, owner FROM pg_stat_activity JOIN pg_locks USING (pid)
  JOIN owners ON lock_key(owners.id) = (classid::bigint << 32 | objid::bigint) JOIN sessions ON owner = owners.id
  WHERE application_name = $1 AND mode = 'ShareLock' AND pending AND parked_until = '-infinity'`;

const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;
const say = (line) => console.log(`${seconds(performance.now()).padStart(7)}  ${line}`);
const violations = [];
const sessions = new Map(Array.from({ length: SESSIONS }, (_, index) => [`session-${index}`, { sent: [] }]));

void setTimeout(TIME_LIMIT_MS).then(() => {
  const open = [...sessions.values()].flatMap(({ sent }) => sent).filter(({ answer }) => !answer);
  say(`FAILED: out of time, with ${open.length} messages unanswered, such as "${open[0]?.text}"`);
  process.exit(1);
});

const fleet = await startFleet({ size: 3, concurrency: 200 });
const front = await createCluster({ url: fleet.postgres.url, onError: () => {} });

const FAULTS = [
  () => kill(0),
  async () => {
    const { child } = await interrupt(1, "SIGSTOP");
    child.kill("SIGCONT");
    say("the paused worker goes on");
  },
  () => restart("fast", "restarted"),
  () => restart("immediate", "crashed"),
  () => kill(2),
];
const answers = [];
for (const [round, fault] of FAULTS.entries()) await playRound(round, fault);
await Promise.all(answers);
say(`${answers.length} messages have their answers`);
while ((await front.repo.list({ pending: true, limit: 1 })).length > 0) await setTimeout(200);

for (const [id, record] of sessions) {
  const session = await front.repo.open(id, { readOnly: true });
  record.entries = await session.scanEntries();
  record.runIds = (await session.scanValues(value("keelson.result"))).map(({ key }) => key);
  await session.close();
}
const log = fleet.readLog();
violations.push(...findViolations(sessions, log), ...fleet.crashed().map(() => "a worker crashed"));
const recovered = [...sessions.values()].flatMap(({ entries }) => entries).filter((entry) => entry.recovered);
const count = (type) => log.filter((record) => record.type === type).length;
say(
  `${count("charge")} never tools ran, ${count("result")} results arrived, ${recovered.length} effects were recovered`,
);
for (const name of new Set(log.map((record) => record.name).filter(Boolean))) {
  const errors = log.filter((record) => record.name === name);
  say(`workers reported ${name} ${errors.length} times, first: ${errors[0].message}`);
}
for (const violation of violations.slice(0, 20)) say(`VIOLATION: ${violation}`);
say(violations.length > 0 ? `FAILED: ${violations.length} violations` : "PASSED");
process.exit(violations.length > 0 ? 1 : 0);

/** A message to three in five sessions. Progress sets the fault off, so it meets work on a machine of any speed. */
async function playRound(round, fault) {
  const waiting = [...sessions.keys()].filter((_, index) => (index + round) % 5 < 3);
  const middle = waiting.length / 2;
  let faulting;
  const sender = async () => {
    for (let id = waiting.pop(); id; id = waiting.pop()) {
      if (waiting.length === middle) faulting = fault();
      await send(id, `${id} round ${round}${(waiting.length + round) % 20 === 0 ? " ask" : ""}`);
    }
  };
  await Promise.all(Array.from({ length: SENDERS }, sender));
  await faulting;
}

async function send(id, text) {
  const receipt = await insist(() => front.send(id, text, { id: text }));
  const sent = { text };
  sessions.get(id).sent.push(sent);
  answers.push(receipt.answer().then((answer) => Object.assign(sent, { answer })));
  if (text.endsWith("ask")) void approve(id, sent);
}

/** Approves the message's call whenever a watch shows it: a crash of the server can take back a request. */
async function approve(id, sent) {
  const watch = await insist(async () => ({ ok: true, value: await front.watch(id) }));
  const look = async ({ snapshot }) => {
    for (const { invocationId, args } of snapshot.operation?.approvals ?? []) {
      if (args.message === sent.text)
        await insist(async () => ({ ok: true, value: await front.approve(id, invocationId) }));
    }
    if (sent.answer) watch.unsubscribe();
  };
  await look(watch);
  watch.start(look);
}

/** Repeats a call while the database is down, as a webhook's sender would. */
async function insist(call) {
  for (; ; await setTimeout(200)) {
    try {
      const result = await call();
      if (!result.ok) throw result.error;
      return result.value;
    } catch (error) {
      if (error.name !== "StoreFailed") throw error;
    }
  }
}

async function kill(place) {
  await interrupt(place, "SIGKILL");
  await fleet.start(place);
}

/** Signals a worker while it runs sessions, and waits until other workers have claimed them all. */
async function interrupt(place, signal) {
  const worker = fleet.workers[place];
  let held = [];
  // It is stopped first, so that what it holds cannot change between the count and the signal.
  for (let tries = 0; held.length === 0; tries++) {
    if (tries === 200) throw new Error(`${worker.name} was never seen with work.`);
    worker.child.kill("SIGCONT");
    await setTimeout(50);
    worker.child.kill("SIGSTOP");
    held = await fleet.sql(HELD_BY, [worker.name]);
  }
  worker.child.kill(signal);
  const start = performance.now();
  const left = "SELECT FROM sessions WHERE owner = $1 AND pending AND parked_until = '-infinity'";
  while ((await fleet.sql(left, [held[0].owner])).length > 0) await setTimeout(50);
  const tookMs = performance.now() - start;
  say(
    `${signal} to ${worker.name}: its ${held.length} working sessions were taken over in ${seconds(tookMs)}`,
  );
  if (tookMs > TAKEOVER_LIMIT_MS) violations.push(`a takeover took ${seconds(tookMs)}`);
  return worker;
}

async function restart(mode, what) {
  const [{ count }] = await fleet.sql("SELECT count(*)::int FROM sessions WHERE pending");
  if (count === 0) violations.push(`PostgreSQL ${what} with no session at work, which proves nothing`);
  await fleet.postgres.stop(mode);
  await setTimeout(1000);
  await fleet.postgres.start();
  say(`PostgreSQL ${what} under ${count} working sessions, and is back`);
}
