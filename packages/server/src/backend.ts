import { setImmediate } from "node:timers/promises";
import { Semaphore } from "async-mutex";
import {
  type Context,
  type Host,
  type HostWatch,
  InvalidInput,
  type OperationResult,
  type Repo,
  type Session,
  type SessionQuery,
  sessionName,
} from "keelson";
import { addresses } from "keelson/core";
import { StoreFollower } from "keelson/hosting";
import {
  type LaneStanding,
  readLanes,
  readStanding,
  readSubagents,
  type Subagent,
  viewSession,
  waitsOfLanes,
} from "keelson/read";
import { ServerReadOnly } from "./errors.ts";
import type { Served } from "./options.ts";
import {
  nextRetry,
  type SessionDetail,
  type SessionPage,
  type SessionPageQuery,
  type SessionSummary,
} from "./protocol.ts";

/** How often a bare store is asked which of the watched sessions have changed. */
const POLL_MS = 200;
/** Each holds about a page, so this bounds the memory of a crowd of readers. */
const LONG_READS_AT_ONCE = 6;

/** What the routes need of a host, or of a bare store. */
export class Backend {
  readonly repo: Repo;
  readonly host: Host | undefined;
  readonly #follower: StoreFollower;
  readonly #longReads = new Semaphore(LONG_READS_AT_ONCE);

  constructor(served: Served, report: (error: unknown) => void) {
    this.host = served.host;
    this.repo = served.host ? served.host.repo : served.repo;
    this.#follower = new StoreFollower({ repo: this.repo, pollMs: POLL_MS, report });
  }

  /** The host, for a change. */
  writer(): Host {
    if (!this.host) throw new ServerReadOnly();
    return this.host;
  }

  /** Reads a session as it is now, with no lock. */
  read<T>(sessionId: string, context: Context, use: (session: Session) => Promise<T>): Promise<T> {
    return viewSession(this.repo, sessionId, use, context);
  }

  /** As `read`, for one that may go through many entries. It waits for its turn. */
  readLong<T>(sessionId: string, context: Context, use: (session: Session) => Promise<T>): Promise<T> {
    return this.inTurn(() => this.read(sessionId, context, use));
  }

  /** Runs a read that may open many sessions or go through many entries, when its turn comes. */
  inTurn<T>(read: () => Promise<T>): Promise<T> {
    return this.#longReads.runExclusive(read);
  }

  /** Watches a lane, wherever it is being written. */
  watch(sessionId: string, lane: string, tail: number | undefined, context: Context): Promise<HostWatch> {
    return (
      this.host?.watch(sessionId, { lane, tail }, context) ?? this.#follower.watch(sessionId, lane, tail)
    );
  }

  /** A page of sessions. The cause of an `unreadable` is reported when that session is asked for by id. */
  async list(query: SessionPageQuery & { readonly limit: number }, context: Context): Promise<SessionPage> {
    const found = await this.repo.list(
      { ...query, limit: query.limit + 1, cursor: readCursor(query) },
      context,
    );
    const sessions: SessionSummary[] = [];
    for (const info of found.slice(0, query.limit)) {
      let detail: SessionDetail | undefined;
      const { status, lanes } = await readStanding(info, async (id) => {
        detail = await this.describe(id, context, { withSubagents: false });
        return detail.lanes;
      });
      // A store may answer without ever leaving the event loop, and a page can name a thousand sessions to open.
      if (lanes.length > 0) await setImmediate();
      context.abortSignal?.throwIfAborted();
      sessions.push({ ...info, status, setAside: detail?.setAside, retryAt: nextRetry(detail?.waits) });
    }
    const last = found.length > query.limit ? sessions.at(-1) : undefined;
    return { sessions, cursor: last && (isById(query) ? last.id : `${last.activeAt}/${last.id}`) };
  }

  /** A session's name, lanes and waits. It reads no transcript of a lane that is idle or waiting. */
  async describe(id: string, context: Context, { withSubagents = true } = {}): Promise<SessionDetail> {
    const { name, stored, subagents, endings } = await this.read(id, context, async (session) => {
      const now = Date.now();
      const stored = await readLanes(session, now, context);
      const operations = new Map(stored.map(({ name, operation }) => [name, operation]));
      const subagents = withSubagents ? await readSubagents(session, { operations, now }, context) : [];
      const endings = withSubagents ? await readEndings(session, stored, subagents, context) : undefined;
      return { name: await session.getValue(sessionName, context), stored, subagents, endings };
    });
    // An operation's stored state holds the text of failures and more, so only these fields are shown.
    const lanes = stored.map(({ name, tipId, status, setAside, waits }) => ({
      name,
      tipId,
      status,
      setAside,
      retryAt: nextRetry(waits),
      lastEnded: endings?.get(name),
    }));
    for (const [index, lane] of lanes.entries()) {
      if (lane.status !== "resumable" || !this.host) continue;
      // Only the host knows whether it is driving that operation, or lacks what it needs.
      const watch = await this.watch(id, lane.name, 1, context);
      watch.unsubscribe();
      lanes[index] = { ...lane, status: watch.snapshot.operation?.status ?? "idle" };
    }
    return {
      id,
      name,
      lanes: withTheirSubagents(lanes, subagents),
      waits: waitsOfLanes(stored),
      setAside: stored[0]?.setAside,
    };
  }
}

/** How each idle lane's last operation ended. Subagents have said so already, and there may be a thousand. */
async function readEndings(
  session: Session,
  lanes: readonly LaneStanding[],
  subagents: readonly Subagent[],
  context: Context,
) {
  const delegated = new Set(subagents.map(({ runId }) => runId));
  const endings = new Map<string, OperationResult["kind"] | undefined>();
  for (const { name, operation, lastOperationId: id } of lanes) {
    if (!operation && id !== undefined && !delegated.has(id))
      endings.set(name, (await session.getValue(addresses.result(id), context))?.kind);
  }
  return endings;
}

/** An open subagent has the status of its lane, which says more than the store can. */
function withTheirSubagents(lanes: SessionDetail["lanes"], subagents: readonly Subagent[]) {
  const byLane = new Map(subagents.map((subagent) => [subagent.lane, subagent]));
  return lanes.map((lane) => {
    const subagent = byLane.get(lane.name);
    if (!subagent || subagent.endedAt !== undefined || lane.status === "idle") return { ...lane, subagent };
    return { ...lane, subagent: { ...subagent, status: lane.status } };
  });
}

function isById({ order = "id" }: SessionPageQuery): boolean {
  return order === "id";
}

function readCursor(query: SessionPageQuery): SessionQuery["cursor"] {
  if (query.cursor === undefined || isById(query)) return query.cursor;
  const [, time, id] = /^(\d+)\/(.+)$/s.exec(query.cursor) ?? [];
  if (id) return { activeAt: Number(time), id };
  throw new InvalidInput("cursor is not one of this order. Pass the cursor of the page before.");
}
