// A session that is set aside keeps what it is given: messages, decisions, results, signals and schedules. None of
// them makes it due. Only `continue` and `abort` release it.
import {
  addresses,
  type Command,
  type CommandOf,
  meetsIfActor,
  namesUnder,
  type SetAside,
} from "@keelson/core/internal";
import {
  type AbortRequest,
  ActorMismatch,
  type AgentHarness,
  NothingToAbort,
  openRuns,
  startSent,
} from "@keelson/runtime";
import {
  type Context,
  entryIdTimestamp,
  err,
  InvalidInput,
  laneHead,
  MAIN_LANE,
  ok,
  unwrap,
} from "@keelson/session";
import { findLane, LaneNotFound } from "../find-lane.ts";
import type { CommandReplies, Reply } from "../replies.ts";
import { dropDueRows, releaseSession, SessionSetAside } from "./set-aside.ts";

/** Applies a command as any other session takes it. */
type Apply = (harness: AgentHarness, command: Command, context: Context) => Promise<Reply>;

/** Applies a command through the stand-in of a session that is set aside. */
export async function applyAside(
  harness: AgentHarness,
  command: Command,
  aside: SetAside,
  apply: Apply,
  context: Context,
): Promise<Reply> {
  const { session } = harness;
  if (
    command.kind === "compact" ||
    (command.kind === "continue" &&
      [command.failedRun, command.at, command.ifTip].some((field) => field !== undefined))
  )
    return err(new SessionSetAside(session.id, aside));
  if (command.kind === "continue") return continueAside(harness, command);
  if (command.kind === "abort") return abortAside(harness, command, apply, context);
  const reply = await apply(harness, command, context);
  await dropDueRows(session);
  return reply;
}

/** Its reply names the operation that goes on, the lane's own if it has one, or else the last that ended. */
async function continueAside(harness: AgentHarness, command: CommandOf<"continue">): Promise<Reply> {
  const { session } = harness;
  const { lane = MAIN_LANE, operationId: givenId, ifActor } = command;
  const head = await session.getValue(laneHead(lane));
  if (!head) return err(new LaneNotFound(session.id, lane));
  // A repeat must not release a session that has been set aside again since.
  const earlier = givenId && (await session.getValue(addresses.release(givenId)));
  if (earlier) return ok(earlier);
  const sentId = await session.getValue(addresses.sent(lane));
  const id = head.operationId ?? sentId ?? openRuns(harness)[0]?.operationId ?? head.lastOperationId;
  if (id === undefined) {
    await releaseSession(session);
    return err(
      new InvalidInput("The session is released, and has no history to continue from. Send it a message."),
    );
  }
  const open = await session.getValue(addresses.meta(id));
  if (open && !meetsIfActor(open, ifActor)) return err(new ActorMismatch(lane));
  // A queued message's run is still to begin, under the id of the message's entry.
  const begun = await session.getValue(addresses.admission(id));
  const { kind = "run", startedAt = entryIdTimestamp(id) } = begun ?? {};
  const admission = { operationId: id, lane: begun?.lane ?? lane, kind, startedAt };
  await releaseSession(session, { reply: givenId ? [givenId, admission] : undefined });
  return ok(admission);
}

/** The stand-in winds the runs down itself, so that the session's own code need not run again. */
async function abortAside(
  harness: AgentHarness,
  command: CommandOf<"abort">,
  apply: Apply,
  context: Context,
): Promise<Reply> {
  const { session } = harness;
  const { lane: named = MAIN_LANE, operationId } = command;
  const names = new Set([named]);
  // A caller may not know which lane kills, so one who names none means them all.
  if (command.lane === undefined && operationId === undefined) {
    for (const { lane, reportsTo } of openRuns(harness)) names.add(reportsTo ?? lane);
    for (const lane of await namesUnder(session, addresses.sent(""))) names.add(lane);
  }
  let first: AbortRequest | undefined;
  for (const name of names) {
    if (!(await findLane(harness, name))) return err(new LaneNotFound(session.id, name));
    if (operationId === undefined) await startSent(harness, name);
    const asked = (await apply(harness, { ...command, lane: name }, context)) as CommandReplies["abort"];
    if (!asked.ok && asked.error instanceof NothingToAbort) continue;
    if (!asked.ok) return asked;
    first ??= asked.value;
    for (const { lane, operationId, status } of openRuns(harness))
      if (status === "aborting") unwrap(await (await harness.lane(lane)).drive({ operationId }, context));
  }
  await releaseSession(session, { aborted: true });
  if (first) return ok(first);
  const lastId = (await session.getValue(laneHead(named)))?.lastOperationId;
  return lastId
    ? ok({ operationId: lastId, drained: { steer: [], followUp: [] } })
    : err(new NothingToAbort(named));
}
