import { Hono, type Context as HonoContext } from "hono";
import {
  type Command,
  type Context,
  EntryNotFound,
  LaneNotFound,
  MAIN_LANE,
  type Session,
  type SessionStatus,
  unwrap,
} from "keelson";
import { laneHead } from "keelson/core";
import { COMMAND_KINDS } from "keelson/hosting";
import { listRuns, readEntries, readTimeline, readTree, toBranches } from "keelson/read";
import { z } from "zod";
import type { Gate } from "./admit.ts";
import type { Backend } from "./backend.ts";
import { NotFound } from "./errors.ts";
import { fromSegment, type ServerInfo } from "./protocol.ts";
import { count, instant, readCommand, readQuery } from "./request.ts";
import type { Feeds } from "./watch/feeds.ts";
import { sseResponse } from "./watch/sse.ts";
import { watchStream } from "./watch/watch-stream.ts";
import {
  withholdFromEntries,
  withholdFromEntry,
  withholdFromRuns,
  withholdFromTimeline,
  withholdFromWaits,
} from "./withhold.ts";

/** What routes work with. */
export interface Services {
  readonly backend: Backend;
  readonly feeds: Feeds;
  readonly gate: Gate;
  readonly chatReadOnlyTools: readonly string[];
  report(error: unknown): void;
}

const text = z.string().optional();
const lane = z.string().default(MAIN_LANE);
const limit = count(1000).default(100);

/** The repo checks the statuses. */
const SESSION_QUERY = {
  prefix: text,
  pending: z.stringbool().optional(),
  status: z
    .string()
    .transform((words) => words.split(",") as SessionStatus[])
    .optional(),
  lastRunFailed: z.stringbool().optional(),
  activeSince: instant.optional(),
  activeBefore: instant.optional(),
  order: z.enum(["id", "newest", "oldest"]).optional(),
  cursor: text,
  limit,
};

/** The commands whose reply is the whole of their outcome. Any other has work that goes on. */
const COMPLETE: readonly Command["kind"][] = [
  "approve",
  "deny",
  "resolve",
  "cancelQueued",
  "delete",
  "unschedule",
];

/** The routes for sessions. */
export function sessionRoutes({ backend, feeds, gate }: Services): Hono {
  const idOf = (http: HonoContext) => fromSegment(http.req.param("id") as string);
  const admitRead = (http: HonoContext) =>
    gate.admit(http.req.raw, { action: "read", sessionId: idOf(http) });
  /** Answers with what `read` finds. Only an operator gets it without `withhold`. */
  async function show<View extends object>(
    http: HonoContext,
    withhold: (view: View) => View,
    read: (session: Session, context: Context) => Promise<View>,
  ) {
    const { context, mayOperate } = await admitRead(http);
    const view = await backend.readLong(idOf(http), context, (session) => read(session, context));
    return Response.json(mayOperate ? view : withhold(view));
  }
  const app = new Hono();

  app.get("/", async (http) => {
    readQuery(http, {});
    const { by } = await gate.admit(http.req.raw, { action: "info" });
    return http.json({ readOnly: !backend.host, by } satisfies ServerInfo);
  });

  app.get("/sessions", async (http) => {
    const query = readQuery(http, SESSION_QUERY);
    const { context, prefix } = await gate.admit(http.req.raw, { action: "list", prefix: query.prefix });
    return http.json(await backend.list({ ...query, prefix }, context));
  });

  app.get("/sessions/:id", async (http) => {
    readQuery(http, {});
    const { context, mayOperate } = await admitRead(http);
    const detail = await backend.describe(idOf(http), context);
    return Response.json(mayOperate ? detail : { ...detail, waits: withholdFromWaits(detail.waits) });
  });

  app.get("/sessions/:id/entries", (http) => {
    const query = readQuery(http, { lane, from: text, limit });
    return show(http, withholdFromEntries, async (session, context) => {
      if (query.from === undefined) await checkLane(session, query.lane, context);
      return readEntries(session, query, context);
    });
  });

  app.get("/sessions/:id/entries/:entryId", (http) => {
    readQuery(http, {});
    const entryId = fromSegment(http.req.param("entryId"));
    return show(http, withholdFromEntry, async (session, context) => {
      const entry = await session.getEntry(entryId, context);
      if (entry) return entry;
      throw new EntryNotFound(entryId);
    });
  });

  app.get("/sessions/:id/tree", async (http) => {
    readQuery(http, {});
    const { context } = await admitRead(http);
    const nodes = await backend.readLong(idOf(http), context, (session) => readTree(session, {}, context));
    return http.json({ branches: toBranches(nodes) });
  });

  app.get("/sessions/:id/runs", (http) => {
    const query = readQuery(http, { lane, cursor: text, limit });
    return show(http, withholdFromRuns, async (session, context) => {
      await checkLane(session, query.lane, context);
      return listRuns(session, query, context);
    });
  });

  app.get("/sessions/:id/runs/:runId", (http) => {
    readQuery(http, {});
    const runId = fromSegment(http.req.param("runId"));
    return show(http, withholdFromTimeline, async (session, context) => {
      const timeline = await readTimeline(session, { runId, now: Date.now() }, context);
      if (timeline) return timeline;
      throw new NotFound(
        `This session has no run ${JSON.stringify(runId)}. Take an id from its list of runs.`,
      );
    });
  });

  app.get("/sessions/:id/watch", async (http) => {
    const query = readQuery(http, { lane, tail: count(Number.MAX_SAFE_INTEGER).optional() });
    const { context, mayOperate } = await admitRead(http);
    const subscription = await feeds.subscribe(
      { sessionId: idOf(http), lane: query.lane, mayOperate, tail: query.tail },
      context,
    );
    const chunks = watchStream(subscription, query.tail ?? Number.POSITIVE_INFINITY);
    return sseResponse(http.req.raw, chunks, subscription.release);
  });

  for (const kind of COMMAND_KINDS) {
    app.post(`/sessions/:id/${kind}`, async (http) => {
      const sessionId = idOf(http);
      const posted = await readCommand(http, kind).catch(async (error: unknown) => {
        // A caller who would be refused anyway is told only that.
        await gate.admit(http.req.raw, { action: kind, sessionId });
        throw error;
      });
      const { command, context } = await gate.admitCommand(http.req.raw, sessionId, posted);
      const reply = unwrap<unknown>(await backend.writer().execute(sessionId, command, context));
      return Response.json(reply, { status: COMPLETE.includes(kind) ? 200 : 202 });
    });
  }

  return app;
}

/** `main` exists from the start, though nothing of it is stored before its first message. */
async function checkLane(session: Session, lane: string, context: Context): Promise<void> {
  if (lane !== MAIN_LANE && !(await session.getValue(laneHead(lane), context)))
    throw new LaneNotFound(session.id, lane);
}
