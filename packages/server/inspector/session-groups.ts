import type { Context } from "keelson";
import { ApiError } from "../src/client/index.ts";
import type { SessionPageQuery, SessionSummary } from "../src/protocol.ts";
import { client } from "./api.ts";

/** What the list shows of a session. */
type Listed = Pick<SessionSummary, "id" | "status"> & Partial<SessionSummary>;

/** Some sessions under one heading. */
export interface Group {
  readonly title: string;
  readonly sessions: readonly Listed[];
  /** How many were asked for. */
  readonly size: number;
  readonly hasMore: boolean;
  /** Some of them may need a person, since not all questions were read. */
  readonly mayAsk?: boolean;
}

/** How many sessions to show of each group, by its title, where that is more than at first. */
export type Sizes = Readonly<Record<string, number>>;

const MAX_PAGE = 200;
const ASKING = { title: "Need a person", size: 10 };

/** Each has a query of its own, so that a crowd in one cannot push the next out of sight. */
const GROUPS: readonly { title: string; size: number; filter: SessionPageQuery }[] = [
  { title: "Set aside", size: 5, filter: { status: "set_aside" } },
  { title: "Failed", size: 5, filter: { status: "idle", lastRunFailed: true } },
  { title: "Active", size: 10, filter: { status: ["resumable", "aborting"] } },
  { title: "On hold", size: 5, filter: { status: "waiting" } },
  { title: "Idle", size: 30, filter: { status: "idle", lastRunFailed: false } },
];

/**
 * The groups that have sessions, those that most need a person first. One that asks is in no other, unless it is set
 * aside, since an answer alone would not move it.
 */
export async function loadGroups(prefix: string, sizes: Sizes, context: Context): Promise<Group[]> {
  const askingSize = sizes[ASKING.title] ?? ASKING.size;
  const { ids, isAll } = await loadAsking(prefix, askingSize, context);
  const asking = [...ids].map((id) => ({ id, status: "waiting" as const }));
  const others = GROUPS.map(async ({ title, filter, ...first }) => {
    const size = sizes[title] ?? first.size;
    // The store says only that a session waits, so those that ask come back here, and are passed over.
    const isOnHold = filter.status === "waiting";
    const found = await loadNewest({ ...filter, prefix }, size + (isOnHold ? ids.size : 0), context);
    const sessions = found.sessions.filter(({ id, status }) => status === "set_aside" || !ids.has(id));
    return { ...groupOf(title, size, sessions, found.hasMore), mayAsk: isOnHold && !isAll };
  });
  return [
    groupOf(ASKING.title, askingSize, asking, !isAll && ids.size > 0),
    ...(await Promise.all(others)),
  ].filter(({ sessions, hasMore }) => sessions.length > 0 || hasMore);
}

function groupOf(title: string, size: number, sessions: readonly Listed[], hasMore: boolean): Group {
  return { title, size, sessions: sessions.slice(0, size), hasMore: hasMore || sessions.length > size };
}

/** At least `size` of the sessions that have a question, however many each has. The one with the oldest comes first. */
async function loadAsking(prefix: string, size: number, context: Context) {
  const ids = new Set<string>();
  let cursor: string | undefined;
  try {
    do {
      const page = await client.waits({ prefix, cursor, limit: MAX_PAGE, brief: true }, context);
      for (const { sessionId } of page.waits) ids.add(sessionId);
      cursor = page.cursor;
    } while (cursor !== undefined && ids.size < size);
    return { ids, isAll: cursor === undefined };
  } catch (error) {
    // Someone may list sessions and not their waits, and a store of format 1 has no index of them. The page of waits says so.
    if (error instanceof ApiError && [403, 409].includes(error.status)) return { ids, isAll: false };
    throw error;
  }
}

async function loadNewest(filter: SessionPageQuery, count: number, context: Context) {
  const sessions: Listed[] = [];
  let cursor: string | undefined;
  do {
    const limit = Math.min(count - sessions.length, MAX_PAGE);
    const page = await client.sessions({ ...filter, order: "newest", cursor, limit }, context);
    sessions.push(...page.sessions);
    cursor = page.cursor;
  } while (cursor !== undefined && sessions.length < count);
  return { sessions, hasMore: cursor !== undefined };
}
