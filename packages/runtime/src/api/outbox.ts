// Reads the outbox: the results that are kept until they are acknowledged. It may hold any number of them, of any
// size, so it is listed by id, and its results are read one at a time.
import { addresses, type OperationResult, readResult } from "@keelson/core/internal";
import {
  BACKGROUND_CONTEXT,
  type Context,
  MAIN_LANE,
  type Session,
  takePage,
  WALK_PAGE,
} from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { attached } from "./attach.ts";

/** A result's place in the outbox. */
export interface OutboxMark {
  readonly runId: string;
  /** Later results have higher ones. */
  readonly seq: number;
}

/** What the outbox holds, oldest first. */
export async function listOutbox(session: Session, context?: Context): Promise<OutboxMark[]> {
  const marks: OutboxMark[] = [];
  for await (const { value, seq } of session.walkValues(addresses.outbox(), context))
    marks.push({ runId: value, seq });
  return marks.sort((a, b) => a.seq - b.seq);
}

/** A result, if it is in the outbox. It is durable by the time that this gives it. */
export function readFromOutbox(
  session: Session,
  runId: string,
  context: Context = BACKGROUND_CONTEXT,
): Promise<{ readonly seq: number; readonly result: OperationResult } | undefined> {
  const main = (attached.get(session) as Shared).lanes.get(MAIN_LANE) as LiveLane;
  return commitDurably(main, context, async () => {
    // Only a scan gives the `seq`.
    const marks = await session.scanValues(addresses.outbox(runId), context);
    const mark = marks.find(({ value }) => value === runId);
    const result = mark && (await readResult(session, runId, context));
    return result && { seq: mark.seq, result };
  });
}

/** A page of the oldest results, after the first `skip`. It is empty only if there are none. */
export async function readOutboxPage(
  session: Session,
  skip: number,
  context: Context,
): Promise<OperationResult[]> {
  async function* results() {
    for (const { runId } of (await listOutbox(session, context)).slice(skip)) {
      const found = await readFromOutbox(session, runId, context);
      if (found) yield found.result;
    }
  }
  return takePage(results(), WALK_PAGE);
}
