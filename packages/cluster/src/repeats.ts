// A worker may die between applying a command and storing its reply, so the next holder applies it again. That changes
// nothing more, since whatever a command makes has an id and whatever it decides stands. But the repeat finds its work
// done, and would tell its caller that somebody else was first.
//
// So a command that is about to change something is first stored with the reply that it will get. No other command of
// the session is applied in between, so a repeat that finds the work done knows that it was its own. A message needs no
// such note, because the id of its entry says when it was stored.
import {
  type AgentHarness,
  type Command,
  type Context,
  entryIdTimestamp,
  err,
  MAIN_LANE,
  NothingToAbort,
  OperationMismatch,
  ok,
  type Result,
} from "keelson";
import { addresses, laneHead } from "keelson/core";
import { checkCommand, dispatch, findLane, isStandIn, openRuns } from "keelson/hosting";
import type { StoredCommand, Taken } from "./mailbox.ts";

type Abort = Extract<Command, { kind: "abort" }>;

/** Gives the command itself, or one with notes that must be stored before it is applied. */
export async function makeRepeatable(harness: AgentHarness, command: StoredCommand): Promise<StoredCommand> {
  if ((command.foreseen ?? command.openId ?? command.background) !== undefined) return command;
  if (command.kind === "abort") return tieAbort(harness, command);
  const foreseen = await foresee(harness, command);
  return foreseen === undefined ? command : { ...command, foreseen };
}

/** Applies a command durably. A second attempt answers as the first would have. */
export async function applyRepeatably(
  harness: AgentHarness,
  taken: Taken,
  now: number,
  context: Context,
): Promise<Result<unknown, Error>> {
  const { triedAt } = taken;
  const { foreseen, openId: _openId, background: _background, ...stored } = taken.command;
  // Another release may have stored it.
  const command = checkCommand(stored, now);
  if (command.kind === "abort") return applyAbort(harness, command, taken, context);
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

/** An abort that named no operation would hit the next one, so it is first tied to what it is going to stop. */
async function tieAbort(harness: AgentHarness, command: Abort): Promise<StoredCommand> {
  // On a session that is set aside it ends every run, which leaves no next one.
  if (isStandIn(harness)) return command;
  const { lane = MAIN_LANE, operationId, keepBackground } = command;
  const { session } = harness;
  // With no commit between the two, since a run hands over to its subagents and they to the next run.
  const [background, head] = await session.mutate(() =>
    Promise.all([
      keepBackground ? undefined : session.getValue(addresses.background(lane)),
      operationId === undefined ? session.getValue(laneHead(lane)) : undefined,
    ]),
  );
  const openId = head?.operationId ?? undefined;
  return (openId ?? background) ? { ...command, openId, background } : command;
}

async function applyAbort(
  harness: AgentHarness,
  command: Abort,
  { command: { openId, background }, triedAt }: Taken,
  context: Context,
): Promise<Result<unknown, Error>> {
  const { lane = MAIN_LANE, operationId = openId } = command;
  const stopped = triedAt !== undefined && background ? await abortedOf(harness, background) : undefined;
  // It was taken while the lane had no run, and one that a timer has begun since is not its to stop.
  if (operationId === undefined && !isStandIn(harness)) {
    if (!background && (await findLane(harness, lane))) return err(new NothingToAbort(lane));
    if (stopped?.[0] && stopped.length === background?.length)
      return ok({ operationId: stopped[0].id, drained: { steer: [], followUp: [] }, background: stopped });
  }
  const asked = await dispatch(harness, { ...command, operationId }, context);
  if (asked.ok || !(asked.error instanceof OperationMismatch || asked.error instanceof NothingToAbort))
    return asked;
  const firstId = operationId ?? stopped?.[0]?.id;
  const result = triedAt !== undefined && firstId ? await harness.getResult(firstId) : undefined;
  if (result?.kind === "aborted")
    return ok({ operationId: firstId, drained: result.drained, background: stopped });
  if (openId === undefined) return asked;
  // The run has ended by itself since, and its subagents are still to be stopped.
  return background ? dispatch(harness, command, context) : err(new NothingToAbort(lane));
}

/** Those of the subagents that an abort has reached, if any. */
async function abortedOf(harness: AgentHarness, subagents: NonNullable<StoredCommand["background"]>) {
  const aborting = openRuns(harness).filter(({ status }) => status === "aborting");
  const found = [];
  for (const subagent of subagents) {
    const isAborting = aborting.some(({ operationId }) => operationId === subagent.id);
    if (isAborting || (await harness.getResult(subagent.id))?.kind === "aborted") found.push(subagent);
  }
  return found.length > 0 ? found : undefined;
}
