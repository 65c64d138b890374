// What a session has to do besides its open runs: messages that no run has taken yet.
import type { Timer } from "@keelson/core";
import { addresses, namesUnder, readLaneMarks } from "@keelson/core/internal";
import type { AgentHarness, Session } from "keelson";
import { deliverDue, startSent } from "keelson/hosting";
import { type LaneSummary, readTimers, sessionStatus } from "keelson/read";
import { describeStatus } from "./view/describe.ts";

/** The idle lanes that were sent a message while no agent was there to begin its run. */
export function lanesWithMessages(session: Session): Promise<string[]> {
  return namesUnder(session, addresses.sent(""));
}

/** The delayed messages and schedules of every lane, soonest first. Lanes that have no work are not read. */
export async function readAllTimers(session: Session): Promise<(Timer & { readonly lane: string })[]> {
  const { open, timersDue } = await readLaneMarks(session);
  const lanes = new Set([...open, ...timersDue.keys(), ...(await lanesWithMessages(session))]);
  const read = async (lane: string) => (await readTimers(session, lane)).map((timer) => ({ ...timer, lane }));
  return (await Promise.all([...lanes].map(read))).flat().sort((a, b) => a.at - b.at);
}

/** A session's status in a word or two. With no open run, it says what else is to come. */
export async function readStatus(session: Session, lanes: readonly LaneSummary[]): Promise<string> {
  const status = sessionStatus(lanes);
  if (status !== "idle") return describeStatus(status);
  if ((await lanesWithMessages(session)).length > 0) return "queued";
  for await (const _result of session.walkValues(addresses.outbox())) return "undelivered";
  return (await readLaneMarks(session)).timersDue.size > 0 ? "scheduled" : "idle";
}

/** Begins the runs of the messages that are due, as a host does when it opens a session. It drives none. */
export async function beginDue(harness: AgentHarness): Promise<void> {
  for (const lane of await lanesWithMessages(harness.session)) await startSent(harness, lane);
  await deliverDue(harness);
}
