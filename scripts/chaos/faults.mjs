// What the chaos run breaks. Each fault waits until it meets work, and ends when that work has moved on.
import { setTimeout } from "node:timers/promises";
import { say, seconds } from "./report.mjs";

/** The place of the worker whose network can be cut. */
export const PROXIED = 2;

const RESETS = 5;

/** A session that only waits needs no new holder until its wait ends. */
const WORKING = `EXISTS (SELECT FROM index_rows WHERE session = sessions.number AND place LIKE 'due/${"0".repeat(16)}/%')`;
const HELD_BY = `SELECT owner, claim FROM pg_stat_activity JOIN pg_locks USING (pid)
  JOIN owners ON lock_key(owners.id) = (classid::bigint << 32 | objid::bigint) JOIN sessions ON owner = owners.id
  WHERE application_name = $1 AND mode = 'ShareLock' AND ${WORKING}`;
const STILL_HELD = `SELECT FROM sessions WHERE owner = $1 AND claim = ANY ($2) AND ${WORKING}`;

/** One function for each round, and the record of each fault that has happened. */
export function planFaults(fleet) {
  const { postgres, proxy } = fleet;
  const faults = [];

  /** Strikes a worker while it runs sessions, and waits until it has lost or finished them all. */
  async function interrupt(name, place, strike) {
    const { name: worker, child } = fleet.workers[place];
    let held = [];
    // It is stopped first, so that what it holds cannot change between the count and the strike.
    for (let tries = 0; held.length === 0 && tries < 200; tries++) {
      child.kill("SIGCONT");
      await setTimeout(50);
      child.kill("SIGSTOP");
      held = await fleet.sql(HELD_BY, [worker]);
    }
    const fault = { name, worker, at: Date.now(), sessions: held.length };
    await strike(child, fault);
    const claims = [held[0]?.owner, held.map(({ claim }) => claim)];
    while ((await fleet.sql(STILL_HELD, claims)).length > 0) await setTimeout(50);
    faults.push(Object.assign(fault, { endedAt: Date.now() }));
    const cut = fault.connections === undefined ? "" : `, ${fault.connections} connections`;
    say(
      `${name} (${worker}${cut}): ${held.length} sessions moved on in ${seconds(fault.endedAt - fault.at)}`,
    );
    return child;
  }

  async function kill(place) {
    await interrupt("SIGKILL", place, (child) => child.kill("SIGKILL"));
    await fleet.start(place);
  }

  async function pause(place) {
    (await interrupt("SIGSTOP", place, () => {})).kill("SIGCONT");
  }

  const cut = (name, cutConnections) =>
    interrupt(name, PROXIED, async (child, fault) => {
      const cutting = cutConnections();
      child.kill("SIGCONT");
      fault.connections = await cutting;
    });

  /** The later resets fall on the recovery from the earlier ones. */
  async function resetRepeatedly() {
    let connections = 0;
    for (let count = 0; count < RESETS; count++, await setTimeout(150)) connections += await proxy.reset();
    return connections;
  }

  async function restart(name, mode) {
    const [{ sessions }] = await fleet.sql("SELECT count(*)::int AS sessions FROM sessions WHERE pending");
    const at = Date.now();
    await postgres.stop(mode);
    await setTimeout(1000);
    await postgres.start();
    faults.push({ name, at, sessions, endedAt: Date.now() });
    say(`${name} under ${sessions} working sessions, and it is back`);
  }

  const rounds = [
    () => kill(0),
    () => cut("reset", resetRepeatedly),
    () => cut("black hole", proxy.blackHole),
    () => restart("restart of PostgreSQL", "fast"),
    // Each lasts a lease, so they share one.
    () => Promise.all([pause(1), cut("partition", proxy.partition).then(proxy.heal)]),
    () => restart("crash of PostgreSQL", "immediate"),
    () => kill(1),
  ];
  return { rounds, faults };
}
