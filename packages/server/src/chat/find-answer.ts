import { type Context, MAIN_LANE, type Session } from "keelson";
import { addresses, laneHead } from "keelson/core";
import type { Start } from "./answer.ts";
import { answerId } from "./chunks.ts";

/**
 * Where an answer begins, and the run to follow for it: the newest, since any earlier one has written all it will.
 * @param id An answer's id. Without one it is the open run's, which began at the newest user message.
 */
export async function findAnswer(
  session: Session,
  id: string | undefined,
  context: Context,
): Promise<Start | undefined> {
  const { tipId, operationId, lastOperationId } =
    (await session.getValue(laneHead(MAIN_LANE), context)) ?? {};
  const open = operationId ? await session.getValue(addresses.meta(operationId), context) : undefined;
  const runId = open?.kind === "run" ? operationId : id && lastOperationId;
  if (!runId || !tipId) return undefined;
  for await (const entry of session.walkBranch({ from: tipId }, context)) {
    const isUsers = entry.type === "message" && entry.message.role === "user";
    if (id ? answerId(entry.id) === id : isUsers) return { afterId: entry.id, runId };
  }
  return undefined;
}
