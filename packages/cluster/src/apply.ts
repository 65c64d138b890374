// A worker may die between applying a command and storing its reply, so the next holder applies it again. A message
// and an operation have ids and a decision stands, which makes that harmless. This file covers what is left.
import {
  type AgentHarness,
  type Context,
  entryIdTimestamp,
  err,
  MAIN_LANE,
  NothingToAbort,
  OperationMismatch,
  ok,
  type Result,
} from "keelson";
import { checkCommand, dispatch, findLane } from "keelson/hosting";
import type { StoredCommand, Taken } from "./mailbox.ts";

/** An abort that named no operation would hit the next one, so it is first tied to the one that is open. */
export async function repeatable(harness: AgentHarness, command: StoredCommand): Promise<StoredCommand> {
  if (command.kind !== "abort" || (command.operationId ?? command.openId) !== undefined) return command;
  const info = await (await findLane(harness, command.lane ?? MAIN_LANE))?.inspectExecution();
  return info?.operation ? { ...command, openId: info.operation.id } : command;
}

/** Applies a command durably. A second attempt answers as the first would have. */
export async function apply(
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
