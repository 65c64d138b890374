import { type Context, type Entry, MAIN_LANE, type OperationResult, type Session } from "keelson";
import { addresses, laneHead, type OperationMeta } from "keelson/core";
import type { Start } from "./answer.ts";
import { answerId } from "./chunks.ts";

/** What is looked for is mostly in the last turn. */
const FIRST_PAGE = 16;

/** Where a chat's lane stands. */
export interface Head {
  readonly tipId: string | null;
  readonly open: OperationMeta | undefined;
  /** The newest operation that has ended, unless a run is open. */
  readonly last: Omit<OperationResult, "finalMessage"> | undefined;
}

/** Where a chat's lane stands, but for how its last operation ended. */
export async function readTip(session: Session, context: Context) {
  const head = await session.getValue(laneHead(MAIN_LANE), context);
  const openId = head?.operationId;
  const open = openId ? await session.getValue(addresses.meta(openId), context) : undefined;
  // The open one may have ended between the two reads.
  const lastId = openId && !open ? openId : head?.lastOperationId;
  return { tipId: head?.tipId ?? null, open, lastId };
}

export async function readHead(session: Session, context: Context): Promise<Head> {
  const { tipId, open, lastId } = await readTip(session, context);
  const last =
    lastId && open?.kind !== "run" ? await session.getValue(addresses.result(lastId), context) : undefined;
  return { tipId, open, last };
}

/**
 * Where an answer begins, and the run to follow for it: the newest, since any earlier one has written all it will.
 * @param id An answer's id. Without one it is the open run's, which began at the newest user message.
 */
export async function findAnswer(
  session: Session,
  id: string | undefined,
  context: Context,
): Promise<Start | undefined> {
  const { tipId, open, last } = await readHead(session, context);
  const runId = open?.kind === "run" ? open.id : id && last?.runId;
  if (!runId || !tipId) return undefined;
  let isEarlier = false;
  for await (const entry of walkBack(session, tipId, context)) {
    const isUsers = entry.type === "message" && entry.message.role === "user";
    if (id ? answerId(entry.id) === id : isUsers) return { afterId: entry.id, runId, isEarlier };
    isEarlier ||= entry.id === (last ?? open)?.fromTipId;
  }
  return undefined;
}

/** A branch, newest entry first, for a reader that is likely to stop early. */
export async function* walkBack(
  session: Session,
  tipId: string,
  context: Context,
  limit = Number.MAX_SAFE_INTEGER,
): AsyncGenerator<Entry> {
  let from: string | null = tipId;
  for (const count of [Math.min(limit, FIRST_PAGE), limit - FIRST_PAGE]) {
    if (from === null || count <= 0) return;
    const entries: AsyncIterable<Entry> = session.walkBranch({ from, limit: count }, context);
    for await (const entry of entries) {
      from = entry.parentId;
      yield entry;
    }
  }
}
