import { fakeClock } from "@keelson/runtime/testing";
import { indexRow, unwrap } from "@keelson/session";
import { history, obedient, tool, world } from "../support.ts";

export const HOUR = 3_600_000;
export const HOURLY = { cron: "0 * * * *", message: "Tick" };

/** A harness whose tool `ask` waits for approval. `open` is a restart, and `later` sends a delayed message. */
export async function start(backend = "memory", { time = "2030-01-01T00:00Z", ...options } = {}) {
  const site = world(backend);
  site.clock = fakeClock(Date.parse(time));
  const ask = tool("ask", () => "done", { approval: true });
  const open = async () => (await site.open(obedient, { tools: [ask], ...options })).harness;
  const later = async (text, ms, more = {}, lane = site.harness) =>
    unwrap(await lane.send(text, { notBefore: site.clock.now() + ms, ...more }));
  return { site, clock: site.clock, open, later, harness: await open() };
}

export async function snapshotOf(lane) {
  const watch = await lane.watch();
  watch.unsubscribe();
  return watch.snapshot;
}

/** The times at which the index says that the session has work. */
export const dueTimes = async ({ session }) =>
  (await session.scanValues(indexRow("due/"))).map((row) => row.value);

/** The user messages of a lane. */
export const said = async (lane) => (await history(lane)).filter((line) => line.startsWith("user"));
