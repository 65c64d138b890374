// A worker may die between applying a command and storing its reply, so the next holder applies it again. That changes
// nothing more, since whatever a command makes has an id and whatever it decides stands. But the repeat finds its work
// done, and would tell its caller that somebody else was first.
//
// So a command that is about to change something is first stored with the reply that it will get. No other command of
// the session is applied in between, so a repeat that finds the work done knows that it was its own. A message needs no
// such note, because the id of its entry says when it was stored.
import {
  type AgentHarness,
  BACKGROUND_CONTEXT,
  type Context,
  entryIdTimestamp,
  err,
  LaneNotFound,
  MAIN_LANE,
  ok,
  type Result,
} from "keelson";
import { addresses } from "keelson/core";
import {
  type AbortAim,
  abortAimed,
  aimAbort,
  checkCommand,
  dispatch,
  findLane,
  isStandIn,
} from "keelson/hosting";
import type { StoredCommand, Taken } from "./mailbox.ts";

type Abort = Extract<StoredCommand, { kind: "abort" }>;

/** Gives the command itself, or one with notes that must be stored before it is applied. */
export async function makeRepeatable(
  harness: AgentHarness,
  { command, triedAt }: Taken,
): Promise<StoredCommand> {
  if (command.kind === "abort") return noteAim(harness, command, triedAt !== undefined);
  if (command.foreseen !== undefined) return command;
  const foreseen = await foresee(harness, command);
  return foreseen === undefined ? command : { ...command, foreseen };
}

/**
 * Applies a command durably. A second attempt answers as the first would have.
 * @returns Undefined if its notes are out of date. It has changed nothing then, and must be taken again.
 */
export async function applyRepeatably(
  harness: AgentHarness,
  taken: Taken,
  now: number,
  context: Context,
): Promise<Result<unknown, Error> | undefined> {
  const { triedAt } = taken;
  const { foreseen, aim, wasAside, openId: _openId, ...stored } = taken.command;
  // Another release may have stored it.
  const command = checkCommand(stored, now);
  // An abort of a session that is set aside ends every run. Only once that has released it can there be a later one.
  if (command.kind === "abort" && !(wasAside && isStandIn(harness)))
    return applyAbort(harness, command, context, aim);
  if (command.kind === "send") {
    const sent = await dispatch(harness, command, context);
    const storedByEarlierAttempt =
      sent.ok && triedAt !== undefined && entryIdTimestamp(sent.value.entryId) >= triedAt;
    return storedByEarlierAttempt ? ok({ ...sent.value, duplicate: false }) : sent;
  }
  const reply = await dispatch(harness, command, context);
  // A run can take a queued message at any moment, which no note foresees.
  const wasOwn = reply.ok && foreseen !== undefined && reply.value !== "already_consumed";
  return wasOwn && triedAt !== undefined ? ok(foreseen) : reply;
}

/** The value that a command will reply with, if it is going to change something and a repeat would reply otherwise. */
async function foresee({ session }: AgentHarness, command: StoredCommand): Promise<unknown> {
  switch (command.kind) {
    case "signal": {
      const { id } = command;
      return id && !(await session.getValue(addresses.signalId(id))) ? { id, duplicate: false } : undefined;
    }
    case "resolve":
      return (await session.getValue(addresses.resolved(command.invocationId)))
        ? undefined
        : { duplicate: false };
    case "unschedule":
      return (await session.getValue(addresses.scheduleLane(command.name))) ? { removed: true } : undefined;
    case "cancelQueued": {
      const { entryId, lane = MAIN_LANE } = command;
      const queued =
        (await session.getValue(addresses.delayedPlace(lane, entryId))) ??
        (await session.getValue(addresses.inboxItem(lane, entryId)));
      return queued && "cancelled";
    }
    default:
      return undefined;
  }
}

/** An abort would hit whatever came next, so it is first aimed at what it is going to stop. */
async function noteAim(harness: AgentHarness, command: Abort, isRepeat: boolean): Promise<StoredCommand> {
  const {
    lane = MAIN_LANE,
    operationId,
    openId,
    wasAside = isStandIn(harness) && !command.aim && !openId,
  } = command;
  if (!(await findLane(harness, lane))) return command;
  // 0.1.0 may have stopped the run that is named without a note.
  const isNamedOwn = operationId && isRepeat && (await harness.getResult(operationId))?.kind === "aborted";
  const runId = isNamedOwn ? operationId : openId;
  const earlier = command.aim ?? (runId ? { runId } : undefined);
  const aim = await aimAbort(harness, command, earlier, BACKGROUND_CONTEXT);
  return aim === command.aim ? command : { ...command, aim, wasAside };
}

async function applyAbort(harness: AgentHarness, command: Abort, context: Context, aim?: AbortAim) {
  const { lane = MAIN_LANE } = command;
  if (!aim) return err(new LaneNotFound(harness.session.id, lane));
  const reply = await abortAimed(harness, command, aim, context);
  if (!reply?.ok || !isStandIn(harness)) return reply;
  // The session has been set aside since. An abort of any run that was stopped winds them all down, and releases it.
  const { operationId, background = [] } = reply.value;
  for (const stopped of [{ id: operationId, lane }, ...background])
    await dispatch(harness, { kind: "abort", lane: stopped.lane, operationId: stopped.id }, context);
  return reply;
}
