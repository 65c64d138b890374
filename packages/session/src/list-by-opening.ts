// A store of format 1, or a backend written for 0.1.0, lists only ids, `createdAt` and `pending`. The rest is then read
// from each session, through a view, so that a listing works everywhere and changes nothing.

import { value } from "./addresses.ts";
import type { Context } from "./context.ts";
import { FormatTooNew, SessionNotFound, StoreCorrupt } from "./errors.ts";
import { isByActivity, selectSessions, takesSession } from "./listing.ts";
import { missingRows } from "./migration.ts";
import { walkPages } from "./pages.ts";
import { Session } from "./session.ts";
import type { BareSessionInfo, ListQuery, SessionInfo } from "./session-info.ts";
import { MARKS, type Mark, standingAmong } from "./standing.ts";
import type { Storage, Store } from "./storage.ts";

const PAGE_SIZE = 1000;
/** Nothing reads backwards, so a session's last entry is looked for among this many of its last writes at first. */
const TAIL_WRITES = 64;

/** Answers a query from a store whose own listing cannot. */
export async function listByOpening(
  store: Store,
  query: ListQuery,
  context: Context,
): Promise<SessionInfo[]> {
  const { pending, prefix, cursor, limit } = query;
  const found: SessionInfo[] = [];
  const listed = walkPages<BareSessionInfo>((last) =>
    store.list({ pending, prefix, limit: PAGE_SIZE, cursor: last?.id ?? cursor }, context),
  );
  for await (const bare of listed) {
    context.abortSignal?.throwIfAborted();
    const info = await describe(store, bare, query, context);
    if (info && takesSession(query, info)) found.push(info);
    if (found.length === limit && !isByActivity(query)) break;
  }
  return selectSessions(found, query);
}

async function describe(store: Store, bare: BareSessionInfo, query: ListQuery, context: Context) {
  const asksIfOld = query.activeBefore !== undefined;
  let storage: Storage | undefined;
  try {
    storage = await store.open(bare.id, "read", context);
    const session = new Session(bare.id, storage, true, () => {});
    const last = await lastEntry(session, context);
    // A value has no time. Nobody can say that a session which ends with one is old, and `prune` would delete it.
    if (asksIfOld && (await hasOwnWriteAfter(session, last?.seq ?? 0, context))) return undefined;
    const marks = [...(await heldMarks(session, context)), ...(await missingRows(session, storage, context))];
    return { ...bare, ...standingAmong(marks), activeAt: latestTime(bare.createdAt, last?.timestamp) };
  } catch (error) {
    if (error instanceof SessionNotFound) return undefined;
    if (!(error instanceof StoreCorrupt || error instanceof FormatTooNew)) throw error;
    return asksIfOld ? undefined : unreadableSession(bare);
  } finally {
    await storage?.close(context);
  }
}

/** For backends: a damaged session stays in the list, so that whoever opens it learns of its fault. */
export function unreadableSession(bare: BareSessionInfo): SessionInfo {
  const status = bare.pending ? "resumable" : "idle";
  return { ...bare, status, lastRunFailed: false, activeAt: bare.createdAt };
}

/** The last of a session's entries or of its usage rows, as a backend holds it. */
type LastRow = { readonly seq: number; readonly json: string } | null | undefined;

/**
 * For backends: the `activeAt` that a session of format 1 is migrated with. Only entries and usage rows have a time, so
 * one whose application wrote a value or a list item after them counts as active now.
 * @param lastOwnSeq That of the last value or list item outside the `keelson.` namespaces.
 */
export function migratedActiveAt(
  createdAt: number,
  lastRows: readonly LastRow[],
  lastOwnSeq: number,
): number {
  const rows = lastRows.filter((row) => !!row);
  if (lastOwnSeq > Math.max(0, ...rows.map(({ seq }) => seq))) return Date.now();
  try {
    return latestTime(createdAt, ...rows.map(({ json }) => JSON.parse(json).timestamp));
  } catch {
    // One damaged session must not keep the store from being migrated.
    return Date.now();
  }
}

function latestTime(...times: unknown[]): number {
  return Math.max(0, ...times.map((time) => Math.ceil(Number(time))).filter(Number.isSafeInteger));
}

async function lastEntry(session: Session, context: Context) {
  for (let writes = TAIL_WRITES; ; writes *= 4) {
    const cursor = Math.max(0, session.lastSeq - writes);
    const last = (await session.scanEntries({ cursor }, context)).at(-1);
    if (last || cursor === 0) return last;
  }
}

async function heldMarks(session: Session, context: Context): Promise<Mark[]> {
  const held: Mark[] = [];
  for (const mark of MARKS) {
    for await (const _ of session.walkValues(value(mark.namespace, mark.key), context)) {
      held.push(mark);
      break;
    }
  }
  return held;
}

async function hasOwnWriteAfter(session: Session, seq: number, context: Context): Promise<boolean> {
  for await (const record of Session.dump(session, context))
    if (record.seq > seq && "namespace" in record && !record.namespace.startsWith("keelson.")) return true;
  return false;
}
