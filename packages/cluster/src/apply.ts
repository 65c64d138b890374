// A worker may die between applying a command and storing its reply, so the next holder applies it again. A message
// and an operation have ids and a decision stands, which makes that harmless. This file covers what is left.
import {
  type AgentHarness,
  BACKGROUND_CONTEXT,
  type Clock,
  Closed,
  type Context,
  entryIdTimestamp,
  err,
  MAIN_LANE,
  NothingToAbort,
  OperationMismatch,
  ok,
  type Result,
} from "keelson";
import { checkCommand, dispatch, findLane, isStandIn } from "keelson/hosting";
import { isTransient } from "./follow.ts";
import type { StoredCommand, Taken } from "./mailbox.ts";
import type { Node } from "./node.ts";
import { encodeFailure, encodeReply } from "./replies.ts";

/** A session on the worker that holds it. */
interface Holder {
  readonly node: Node;
  /** Its stored name. */
  readonly session: string;
  readonly owner: string;
  readonly harness: AgentHarness;
  readonly clock: Clock;
}

/** Applies a session's oldest command, and replies to it. Says whether there was one. */
export async function applyNext({ node, session, owner, harness, clock }: Holder): Promise<boolean> {
  const { mailbox, signals, calls } = node;
  const taken = await mailbox.take(session, owner, clock.now());
  if (!taken) return false;
  const { number } = taken;
  const command = await repeatable(harness, taken.command);
  if (command !== taken.command && !(await mailbox.amend(session, owner, number, command))) return true;
  const context = calls.get(number)?.context ?? BACKGROUND_CONTEXT;
  let reply: string;
  try {
    const result = await apply(harness, { ...taken, command }, clock.now(), context);
    if (!result.ok && result.error instanceof Closed) throw result.error;
    reply = encodeReply(result);
  } catch (error) {
    if (isTransient(error) || error instanceof Closed) throw error;
    reply = encodeFailure(error);
  }
  if (!(await mailbox.reply(session, owner, number, reply))) return true;
  const call = calls.get(number);
  if (call) call.resolve(reply);
  else signals.send("reply", String(number));
  return true;
}

/** An abort that named no operation would hit the next one, so it is first tied to the one that is open. */
async function repeatable(harness: AgentHarness, command: StoredCommand): Promise<StoredCommand> {
  if (command.kind !== "abort" || (command.operationId ?? command.openId) !== undefined) return command;
  // On a session that is set aside it ends every run, which leaves no next one.
  if (isStandIn(harness)) return command;
  const info = await (await findLane(harness, command.lane ?? MAIN_LANE))?.inspectExecution();
  return info?.operation ? { ...command, openId: info.operation.id } : command;
}

/** Applies a command durably. A second attempt answers as the first would have. */
async function apply(
  harness: AgentHarness,
  { command: { openId, ...stored }, triedAt }: Taken,
  now: number,
  context: Context,
): Promise<Result<unknown, Error>> {
  // Another release may have stored it.
  const command = checkCommand(stored, now);
  if (command.kind === "send") {
    const sent = await dispatch(harness, command, context);
    const storedByEarlierAttempt =
      sent.ok && triedAt !== undefined && entryIdTimestamp(sent.value.entryId) >= triedAt;
    return storedByEarlierAttempt ? ok({ ...sent.value, duplicate: false }) : sent;
  }
  if (command.kind !== "abort") return dispatch(harness, command, context);

  const { lane = MAIN_LANE, operationId = openId } = command;
  const asked = await dispatch(harness, { ...command, operationId }, context);
  if (asked.ok || !(asked.error instanceof OperationMismatch)) return asked;
  const result = triedAt !== undefined && operationId ? await harness.getResult(operationId) : undefined;
  if (result?.kind === "aborted") return ok({ operationId, drained: result.drained });
  return openId === undefined ? asked : err(new NothingToAbort(lane));
}
