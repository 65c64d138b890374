import type { Context } from "keelson";
import { ApiError } from "../src/client/index.ts";
import type { SessionPageQuery, SessionSummary } from "../src/protocol.ts";
import { client } from "./api.ts";

/** What the list shows of a session. */
type Listed = Pick<SessionSummary, "id" | "status"> & Partial<SessionSummary>;

interface Page {
  readonly sessions: readonly Listed[];
  readonly cursor?: string | undefined;
}

type LoadPage = (
  query: { prefix: string; cursor?: string; limit: number },
  context: Context,
) => Promise<Page>;

/** Some sessions under one heading. */
export interface Group {
  readonly title: string;
  readonly sessions: readonly Listed[];
  /** How many were asked for. */
  readonly size: number;
  readonly hasMore: boolean;
}

/** How many sessions to show of each group, by its title, where that is more than at first. */
export type Sizes = Readonly<Record<string, number>>;

const MAX_PAGE = 200;

const newest =
  (filter: SessionPageQuery): LoadPage =>
  (query, context) =>
    client.sessions({ ...query, ...filter, order: "newest" }, context);

const asking: LoadPage = async (query, context) => {
  const { waits, cursor } = await client.waits({ ...query, brief: true }, context).catch((error: unknown) => {
    // Someone may list sessions and not their waits, and a store of format 1 has no index of them. These sessions are
    // then on hold with the rest, and the page of waits says why.
    if (error instanceof ApiError && [403, 409].includes(error.status))
      return { waits: [], cursor: undefined };
    throw error;
  });
  return { sessions: waits.map(({ sessionId }) => ({ id: sessionId, status: "waiting" })), cursor };
};

/** Each has a query of its own, so that a crowd in one cannot push the next out of sight. */
const GROUPS: readonly { title: string; size: number; load: LoadPage }[] = [
  { title: "Need a person", size: 10, load: asking },
  { title: "Set aside", size: 5, load: newest({ status: "set_aside" }) },
  { title: "Failed", size: 5, load: newest({ status: "idle", lastRunFailed: true }) },
  { title: "Active", size: 10, load: newest({ status: ["resumable", "aborting"] }) },
  { title: "On hold", size: 5, load: newest({ status: "waiting" }) },
  { title: "Idle", size: 30, load: newest({ status: "idle", lastRunFailed: false }) },
];

/**
 * The groups that have sessions, those that most need a person first. A session is only in its first, unless it is set
 * aside, since an answer alone would not move it.
 */
export async function loadGroups(prefix: string, sizes: Sizes, context: Context): Promise<Group[]> {
  const groups = await Promise.all(
    GROUPS.map(async ({ title, load, ...first }) => {
      const size = sizes[title] ?? first.size;
      const sessions: Listed[] = [];
      let cursor: string | undefined;
      do {
        const page = await load(
          { prefix, cursor, limit: Math.min(size - sessions.length, MAX_PAGE) },
          context,
        );
        sessions.push(...page.sessions);
        cursor = page.cursor;
      } while (cursor !== undefined && sessions.length < size);
      return { title, sessions, size, hasMore: cursor !== undefined };
    }),
  );
  const seen = new Set<string>();
  return groups
    .map((group) => ({
      ...group,
      sessions: group.sessions.filter(
        ({ id, status }) => status === "set_aside" || (!seen.has(id) && seen.add(id)),
      ),
    }))
    .filter(({ sessions, hasMore }) => sessions.length > 0 || hasMore);
}
