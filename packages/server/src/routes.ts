import { setImmediate } from "node:timers/promises";
import { Hono, type Context as HonoContext } from "hono";
import { type Context, LaneNotFound, laneHead, MAIN_LANE, type Session, unwrap } from "keelson";
import { listRuns, readEntries, readTimeline, readTree, toBranches } from "keelson/read";
import { z } from "zod";
import type { Decision, Gate } from "./admit.ts";
import type { Backend } from "./backend.ts";
import { NotFound } from "./errors.ts";
import { fromSegment, type Sent, type ServerInfo } from "./protocol.ts";
import { count, IMAGE, readBody, readQuery } from "./request.ts";
import type { Feeds } from "./watch/feeds.ts";
import { sseResponse } from "./watch/sse.ts";
import { watchStream } from "./watch/watch-stream.ts";
import { withholdFromEntries, withholdFromRuns, withholdFromTimeline } from "./withhold.ts";

/** What routes work with. */
export interface Services {
  readonly backend: Backend;
  readonly feeds: Feeds;
  readonly gate: Gate;
  report(error: unknown): void;
}

const text = z.string().optional();
const lane = z.string().default(MAIN_LANE);
const limit = count(1000).default(100);
const block = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("text"), text: z.string(), textSignature: text }),
  IMAGE,
]);
const SEND = z.strictObject({
  message: z.union(
    [z.string(), z.array(block)],
    "expected text, or an array of text blocks and base64 PNG, JPEG, GIF or WebP images",
  ),
  id: text,
  lane,
  whenBusy: z.enum(["followUp", "steer"]).optional(),
});
const ABORT = z.strictObject({ lane, operationId: text });
const APPROVE = z.strictObject({ invocationId: z.string(), by: text });
const DENY = APPROVE.extend({ reason: text });

/** The routes for sessions. */
export function sessionRoutes({ backend, feeds, gate }: Services): Hono {
  const idOf = (http: HonoContext) => fromSegment(http.req.param("id") as string);
  const admit = (http: HonoContext, action: "read" | "send" | "abort") =>
    gate.admit(http.req.raw, { action, sessionId: idOf(http) });
  /** Answers with what `read` finds. Only an operator gets it without `withhold`. */
  async function show<View extends object>(
    http: HonoContext,
    withhold: (view: View) => View,
    read: (session: Session, context: Context) => Promise<View>,
  ) {
    const { context, mayOperate } = await admit(http, "read");
    const view = await backend.read(idOf(http), context, (session) => read(session, context));
    return Response.json(mayOperate ? view : withhold(view));
  }
  /** Stores a decision under the name that `authorize` gives, whatever name the request claims. */
  async function decide(http: HonoContext, action: Decision["action"], body: z.output<typeof DENY>) {
    const { invocationId, by: claimedBy, ...rest } = body;
    const sessionId = idOf(http);
    const { context, by } = await gate.admitDecision(http.req.raw, {
      action,
      sessionId,
      invocationId,
      claimedBy,
    });
    return http.json(
      unwrap(await backend.writer()[action](sessionId, invocationId, { ...rest, by }, context)),
    );
  }
  const app = new Hono();

  app.get("/", async (http) => {
    readQuery(http, {});
    await gate.admit(http.req.raw, { action: "info" });
    return http.json({ readOnly: !backend.host } satisfies ServerInfo);
  });

  app.get("/sessions", async (http) => {
    const query = readQuery(http, { prefix: text, cursor: text, pending: z.stringbool().optional(), limit });
    const { context } = await gate.admit(http.req.raw, { action: "list", prefix: query.prefix });
    return http.json(await backend.list(query, context));
  });

  app.get("/sessions/:id", async (http) => {
    readQuery(http, {});
    const { context } = await admit(http, "read");
    return http.json(await backend.describe(idOf(http), context));
  });

  app.get("/sessions/:id/entries", (http) => {
    const query = readQuery(http, { lane, from: text, limit });
    return show(http, withholdFromEntries, async (session, context) => {
      if (query.from === undefined) await checkLane(session, query.lane, context);
      return readEntries(session, query, context);
    });
  });

  app.get("/sessions/:id/tree", async (http) => {
    readQuery(http, {});
    const { context } = await admit(http, "read");
    const pause = () => setImmediate(undefined, { signal: context.abortSignal });
    const nodes = await backend.read(idOf(http), context, (session) => readTree(session, { pause }, context));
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
      const timeline = await readTimeline(session, runId, context);
      if (timeline) return timeline;
      throw new NotFound(
        `This session has no run ${JSON.stringify(runId)}. Take an id from its list of runs.`,
      );
    });
  });

  app.get("/sessions/:id/watch", async (http) => {
    const query = readQuery(http, { lane, tail: count(Number.MAX_SAFE_INTEGER).optional() });
    const { context, mayOperate } = await admit(http, "read");
    const subscription = await feeds.subscribe(
      { sessionId: idOf(http), lane: query.lane, mayOperate },
      context,
    );
    const chunks = watchStream(subscription, query.tail ?? Number.POSITIVE_INFINITY);
    return sseResponse(http.req.raw, chunks, subscription.release);
  });

  app.post("/sessions/:id/send", async (http) => {
    const { context } = await admit(http, "send");
    const host = backend.writer();
    const { message, ...options } = await readBody(http, SEND);
    const input = typeof message === "string" ? message : ({ role: "user", content: message } as const);
    const { id, entryId, duplicate } = unwrap(await host.send(idOf(http), input, options, context));
    return http.json({ id, entryId, duplicate } satisfies Sent, 202);
  });

  app.post("/sessions/:id/abort", async (http) => {
    const { context } = await admit(http, "abort");
    const host = backend.writer();
    return Response.json(unwrap(await host.abort(idOf(http), await readBody(http, ABORT), context)), {
      status: 202,
    });
  });

  app.post("/sessions/:id/approve", async (http) => decide(http, "approve", await readBody(http, APPROVE)));
  app.post("/sessions/:id/deny", async (http) => decide(http, "deny", await readBody(http, DENY)));

  return app;
}

/** `main` exists from the start, though nothing of it is stored before its first message. */
async function checkLane(session: Session, lane: string, context: Context): Promise<void> {
  if (lane !== MAIN_LANE && !(await session.getValue(laneHead(lane), context)))
    throw new LaneNotFound(session.id, lane);
}
