import { Hono, type Context as HonoContext } from "hono";
import { type Context, MAIN_LANE, type Session, unwrap } from "keelson";
import { z } from "zod";
import type { Backend } from "./backend.ts";
import type { Access } from "./options.ts";
import { fromSegment, type Sent, type ServerInfo } from "./protocol.ts";
import { listRuns, readTimeline } from "./read/runs.ts";
import { describeSession, listSessions, readEntries } from "./read/sessions.ts";
import { readTree } from "./read/tree.ts";
import { count, IMAGE, readBody, readQuery } from "./request.ts";
import type { Feeds } from "./watch/feeds.ts";
import { sseResponse } from "./watch/sse.ts";
import { watchStream } from "./watch/watch-stream.ts";

/** What routes work with. */
export interface Services {
  readonly backend: Backend;
  readonly feeds: Feeds;
  /** Asks `authorize`, and throws if it refuses. It is a route's only way to a context. */
  admit(http: HonoContext, access: Access): Promise<{ readonly context: Context; readonly by?: string }>;
  report(error: unknown): void;
}

const text = z.string().optional();
const lane = z.string().default(MAIN_LANE);
const block = z.discriminatedUnion("type", [z.object({ type: z.literal("text"), text: z.string() }), IMAGE]);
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
export function sessionRoutes({ backend, feeds, admit }: Services): Hono {
  const idOf = (http: HonoContext) => fromSegment(http.req.param("id") as string);
  const admitReader = async (http: HonoContext) =>
    (await admit(http, { action: "read", sessionId: idOf(http) })).context;
  const reading =
    (read: (http: HonoContext, session: Session, context: Context) => Promise<object>) =>
    async (http: HonoContext) => {
      const context = await admitReader(http);
      return http.json(await backend.read(idOf(http), context, (session) => read(http, session, context)));
    };
  const app = new Hono();

  app.get("/", async (http) => {
    await admit(http, { action: "info" });
    return http.json({ readOnly: !backend.host } satisfies ServerInfo);
  });

  app.get("/sessions", async (http) => {
    const pending = z.stringbool().optional();
    const query = readQuery(http, { prefix: text, cursor: text, pending, limit: count(1000).default(100) });
    const { context } = await admit(http, { action: "list", prefix: query.prefix });
    return http.json(await listSessions(backend, query, context));
  });

  app.get("/sessions/:id", async (http) =>
    http.json(await describeSession(backend, idOf(http), await admitReader(http))),
  );

  app.get(
    "/sessions/:id/entries",
    reading((http, session, context) =>
      readEntries(session, readQuery(http, { lane, from: text, limit: count(1000).default(100) }), context),
    ),
  );

  app.get(
    "/sessions/:id/tree",
    reading(async (_, session, context) => ({ branches: await readTree(session, context) })),
  );

  app.get(
    "/sessions/:id/runs",
    reading((http, session, context) =>
      listRuns(session, readQuery(http, { lane, cursor: text, limit: count(1000).default(100) }), context),
    ),
  );

  app.get(
    "/sessions/:id/runs/:runId",
    reading((http, session, context) =>
      readTimeline(session, fromSegment(http.req.param("runId") as string), context),
    ),
  );

  app.get("/sessions/:id/watch", async (http) => {
    const context = await admitReader(http);
    const query = readQuery(http, { lane, tail: count(Number.MAX_SAFE_INTEGER).optional() });
    const subscription = await feeds.subscribe(idOf(http), query.lane, context);
    const chunks = watchStream(subscription, query.tail ?? Number.POSITIVE_INFINITY);
    return sseResponse(http.req.raw, chunks, subscription.release);
  });

  app.post("/sessions/:id/send", async (http) => {
    const { context } = await admit(http, { action: "send", sessionId: idOf(http) });
    const host = backend.writer();
    const { message, ...options } = await readBody(http, SEND);
    const input = typeof message === "string" ? message : ({ role: "user", content: message } as const);
    const { id, entryId, duplicate } = unwrap(await host.send(idOf(http), input, options, context));
    return http.json({ id, entryId, duplicate } satisfies Sent, 202);
  });

  app.post("/sessions/:id/abort", async (http) => {
    const { context } = await admit(http, { action: "abort", sessionId: idOf(http) });
    const host = backend.writer();
    return Response.json(unwrap(await host.abort(idOf(http), await readBody(http, ABORT), context)), {
      status: 202,
    });
  });

  app.post("/sessions/:id/approve", async (http) => {
    const { invocationId, by: claimedBy } = await readBody(http, APPROVE);
    const { context, by } = await admit(http, { action: "approve", sessionId: idOf(http), claimedBy });
    return http.json(unwrap(await backend.writer().approve(idOf(http), invocationId, { by }, context)));
  });

  app.post("/sessions/:id/deny", async (http) => {
    const { invocationId, by: claimedBy, reason } = await readBody(http, DENY);
    const { context, by } = await admit(http, { action: "deny", sessionId: idOf(http), claimedBy });
    return http.json(unwrap(await backend.writer().deny(idOf(http), invocationId, { by, reason }, context)));
  });

  return app;
}
