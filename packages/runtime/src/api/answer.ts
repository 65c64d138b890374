import {
  type ActionRequired,
  addresses,
  type LaneState,
  type OperationResult,
  readResult,
  type SendRecord,
} from "@keelson/core/internal";
import { type Context, frozen, type Session, SessionNotFound, type SessionReader } from "@keelson/session";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { SendCancelled } from "../errors.ts";
import { acquireLane, attached } from "./attach.ts";
import { attend } from "./attend.ts";
import { type Delay, delayOf, forgetDelay } from "./delays.ts";
import { refuseDeadlock } from "./refusals.ts";

/** In place of an answer, while a manual drive is parked: its step, and the run so far. */
export type ParkedAnswer = ActionRequired & Omit<OperationResult, "kind" | "endedAt">;

/** Each harness's latest message. Its sender usually asks for the answer at once, and need not read the record back. */
const latestSent = new WeakMap<Shared, { readonly id: string; readonly record: SendRecord }>();

/** Call it once the record is committed. */
export function noteSent(shared: Shared, id: string, record: SendRecord): void {
  latestSent.set(shared, { id, record });
}

function notedRecord(shared: Shared | undefined, id: string): SendRecord | undefined {
  const latest = shared && latestSent.get(shared);
  return latest?.id === id ? latest.record : undefined;
}

/**
 * Gives a function that reads the result of the run that took a sent message, once that run has ended. It throws
 * `SendCancelled` if the message was taken back. Whoever waits looks after every run, so a look is answered from
 * memory while the session's harness shows that the message is still delayed or queued, or that its run is open or
 * was the last to end.
 */
export function answerReader(sendId: string) {
  let record: SendRecord | undefined;
  let delay: Delay | undefined;
  let readUnder: WeakRef<Shared> | undefined;
  return async (session: SessionReader, context?: Context): Promise<OperationResult | undefined> => {
    const shared = attached.get(session as Session);
    record ??= notedRecord(shared, sendId);
    const isStillDelayed =
      delay?.isOver === false && !shared?.stopped && shared && readUnder?.deref() === shared;
    if (record && (isStillDelayed || isUnderWay(shared, record))) return undefined;
    const ended = record && lastResultOf(shared, record);
    if (ended) return ended;
    const taken = shared && delayOf(shared, sendId);
    record = await session.getValue(addresses.send(sendId), context);
    // A record is kept for good, so this is a later session of the same id.
    if (!record) throw new SessionNotFound((session as Session).id, "deleted");
    if (shared && !record.delayed) forgetDelay(shared, sendId);
    [delay, readUnder] = [taken, shared && new WeakRef(shared)];
    if (record.cancelled) throw new SendCancelled(sendId);
    if (record.runId === undefined || isUnderWay(shared, record)) return undefined;
    return lastResultOf(shared, record) ?? readResult(session, record.runId, context);
  };
}

/** The result of a run, if that is the last to have ended on a lane that the harness has in memory. */
export function lastResultOf(
  shared: Shared | undefined,
  { lane, runId }: Pick<SendRecord, "lane" | "runId">,
): OperationResult | undefined {
  const result = stateOf(shared, lane)?.lastResult;
  return result && result.runId === runId ? result : undefined;
}

function stateOf(shared: Shared | undefined, lane: string): LaneState | undefined {
  return shared?.stopped ? undefined : shared?.lanes.get(lane)?.state;
}

/** The entry ids in each inbox, which all who wait on its lane share. */
const queuedIds = new WeakMap<LaneState["inbox"], Set<string>>();

function isUnderWay(shared: Shared | undefined, record: SendRecord): boolean {
  const state = stateOf(shared, record.lane);
  if (!state) return false;
  if (record.runId !== undefined) return state.operation?.meta.id === record.runId;
  const ids = queuedIds.get(state.inbox) ?? new Set(state.inbox.map((item) => item.entryId));
  queuedIds.set(state.inbox, ids);
  return ids.has(record.entryId);
}

/** What `answer()` of a lane's receipt does. */
export async function answerTo(
  shared: Shared,
  id: string,
  drives: boolean,
  context: Context,
): Promise<OperationResult | ParkedAnswer> {
  shared.admit(context);
  const record = (await shared.session.getValue(addresses.send(id), context)) as SendRecord;
  // If it is not in memory it is idle. Then the first round has the answer, unless the message is still delayed.
  const lane = (shared.lanes.get(record.lane) ??
    (record.delayed && (await acquireLane(shared, record.lane, {}, context)))) as LiveLane;
  const readAnswer = answerReader(id);
  const delay = record.delayed && delayOf(shared, id);
  let leave: (() => void) | undefined;
  try {
    while (true) {
      const seen = lane?.state;
      const wasDelayed = delay?.isOver === false;
      const result = await readAnswer(shared.session, context);
      const moved = (state: LaneState) =>
        wasDelayed ? delay.isOver : state.lastResult !== seen.lastResult || state.inbox !== seen.inbox;
      const answer = result ?? (moved(lane.state) ? undefined : parkedAnswer(lane));
      if (answer) {
        await shared.sync(context);
        return answer;
      }
      refuseDeadlock(lane, "answer");
      if (drives) leave ??= attend(lane, context);
      if (!moved(lane.state) && !lane.drive?.action)
        await lane.waiters.wait(context, (state) => moved(state) || !!lane.drive?.action);
    }
  } finally {
    leave?.();
  }
}

function parkedAnswer({
  drive,
  state: { name: lane, tipId, operation },
}: LiveLane): ParkedAnswer | undefined {
  if (!drive?.action || !operation) return undefined;
  const { kind, id: runId, fromTipId, startedAt } = operation.meta;
  const soFar = { lane, fromTipId, tipId, startedAt, usage: operation.state.tally.usage };
  return frozen({ operation: kind, runId, kind: "action_required", action: drive.action, ...soFar });
}
