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
import { abortLane } from "keelson/hosting";
import type { Command, Taken } from "./mailbox.ts";

/**
 * The command in a form that is safe to apply again, since its worker may die before it replies. A message has an id
 * and a decision stands, but an abort that named no operation would hit the next one.
 */
export async function repeatable(harness: AgentHarness, command: Command): Promise<Command> {
  if (command.kind !== "abort" || (command.operationId ?? command.openId) !== undefined) return command;
  const lane = (await harness.lanes()).find(({ name }) => name === (command.lane ?? MAIN_LANE));
  return lane?.operation ? { ...command, openId: lane.operation.id } : command;
}

/** Applies a command durably. A second attempt answers as the first would have. */
export async function apply(
  harness: AgentHarness,
  { command, triedAt }: Taken,
  context: Context,
): Promise<Result<unknown, Error>> {
  switch (command.kind) {
    case "send": {
      const { lane = MAIN_LANE, message, id, whenBusy } = command;
      const sent = await (await harness.lane(lane)).send(message, { id, whenBusy, drive: false }, context);
      if (!sent.ok) return sent;
      const { entryId, duplicate } = sent.value;
      const storedByEarlierAttempt = triedAt !== undefined && entryIdTimestamp(entryId) >= triedAt;
      return ok({ id, entryId, duplicate: duplicate && !storedByEarlierAttempt });
    }
    case "approve":
    case "deny": {
      const { kind, invocationId, ...decision } = command;
      return harness[kind](invocationId, decision, context);
    }
    case "abort": {
      const { lane = MAIN_LANE, openId, operationId = openId } = command;
      const asked = await abortLane(harness, { lane, operationId }, context);
      if (asked.ok || !(asked.error instanceof OperationMismatch)) return asked;
      const result = triedAt !== undefined && operationId ? await harness.getResult(operationId) : undefined;
      if (result?.kind === "aborted") return ok({ operationId, drained: result.drained });
      return openId === undefined ? asked : err(new NothingToAbort(lane));
    }
  }
}
