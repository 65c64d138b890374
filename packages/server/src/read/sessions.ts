import {
  type ClassifiedOperation,
  type Context,
  LaneNotFound,
  laneHead,
  MAIN_LANE,
  operationStatus,
  readOperation,
  type Session,
  type SessionQuery,
  sessionName,
} from "keelson";
import type { Backend } from "../backend.ts";
import type {
  EntryPage,
  LaneSummary,
  SessionDetail,
  SessionPage,
  SessionSummary,
  Status,
} from "../protocol.ts";

const MOST_URGENT_FIRST: readonly Status[] = ["blocked", "waiting", "aborting", "running", "resumable"];
const HAS_EVERYTHING = { hasModel: () => true, hasTool: () => true };

/** A page of sessions. Only those with unfinished work are opened. */
export async function listSessions(
  backend: Backend,
  query: SessionQuery & { readonly limit: number },
  context: Context,
): Promise<SessionPage> {
  const found = await backend.repo.list({ ...query, limit: query.limit + 1 }, context);
  const sessions: SessionSummary[] = [];
  for (const info of found.slice(0, query.limit)) {
    sessions.push({ ...info, status: info.pending ? await statusOf(backend, info.id, context) : "idle" });
  }
  return { sessions, cursor: found.length > query.limit ? sessions.at(-1)?.id : undefined };
}

async function statusOf(backend: Backend, id: string, context: Context): Promise<SessionSummary["status"]> {
  try {
    const { lanes } = await describeSession(backend, id, context);
    return MOST_URGENT_FIRST.find((status) => lanes.some((lane) => lane.status === status)) ?? "idle";
  } catch {
    // One damaged session must not hide the others. Asking for it by id reports the cause.
    context.abortSignal?.throwIfAborted();
    return "unreadable";
  }
}

/** A session's name and lanes, `main` first. It reads no transcript of a lane that is idle or waiting. */
export async function describeSession(
  backend: Backend,
  id: string,
  context: Context,
): Promise<SessionDetail> {
  const { name, lanes } = await backend.read(id, context, async (session) => ({
    name: await session.getValue(sessionName, context),
    lanes: await storedLanes(session, context),
  }));
  for (const [index, lane] of lanes.entries()) {
    if (lane.status !== "resumable" || !backend.host) continue;
    // Only the host knows whether it is driving that operation, or lacks what it needs.
    const watch = await backend.watch(id, lane.name, context);
    watch.unsubscribe();
    lanes[index] = { ...lane, status: watch.snapshot.operation?.status ?? "idle" };
  }
  return { id, name, lanes };
}

async function storedLanes(session: Session, context: Context): Promise<LaneSummary[]> {
  const lanes: LaneSummary[] = [];
  for (const { key: name, value: head } of await session.scanValues(laneHead(""), context)) {
    const operation = head.operationId && (await readOperation(session, name, {}, context));
    const status = operation ? storedStatus(operation) : "idle";
    lanes[name === MAIN_LANE ? "unshift" : "push"]({ name, tipId: head.tipId, status });
  }
  return lanes;
}

/** A status as far as the store tells it, which is never `running` or `blocked`. */
export function storedStatus(operation: ClassifiedOperation): Status {
  return operationStatus(operation, HAS_EVERYTHING, Date.now()).status;
}

/** A page of a branch, from an entry or else from a lane's tip. */
export async function readEntries(
  session: Session,
  { lane, from, limit }: { readonly lane: string; readonly from?: string; readonly limit: number },
  context: Context,
): Promise<EntryPage> {
  const start = from ?? (await session.getValue(laneHead(lane), context))?.tipId;
  if (start === undefined && lane !== MAIN_LANE) throw new LaneNotFound(session.id, lane);
  const entries = typeof start === "string" ? await session.scanBranch({ from: start, limit }, context) : [];
  return { entries, next: entries.at(-1)?.parentId ?? undefined };
}
