import { Hono } from "hono";
import { findWaits, locateWaits, readWaitOutcome } from "keelson/read";
import { z } from "zod";
import { NotFound } from "./errors.ts";
import { fromSegment } from "./protocol.ts";
import { count, readQuery } from "./request.ts";
import type { Services } from "./routes.ts";

const text = z.string().optional();
const QUERY = { prefix: text, cursor: text, limit: count(1000).optional(), brief: z.stringbool().optional() };

/** The routes for what waits for a person: approvals and external calls. */
export function waitRoutes({ backend, gate }: Services): Hono {
  const app = new Hono();

  app.get("/waits", async (http) => {
    const { brief, ...query } = readQuery(http, QUERY);
    const { context, prefix } = await gate.admit(http.req.raw, { action: "waits", prefix: query.prefix });
    if (brief)
      return Response.json(await locateWaits(backend.repo, { ...query, prefix }, Date.now(), context));
    const page = await backend.inTurn(() =>
      findWaits(backend.repo, { ...query, prefix }, Date.now(), context),
    );
    const [waits, unreadable] = await gate.readable(http.req.raw, page.waits, page.unreadable);
    return Response.json({ ...page, waits, unreadable });
  });

  for (const kind of ["approval", "external"] as const) {
    app.get(`/sessions/:id/waits/${kind}/:invocationId`, async (http) => {
      readQuery(http, {});
      const sessionId = fromSegment(http.req.param("id"));
      const invocationId = fromSegment(http.req.param("invocationId"));
      const { context } = await gate.admit(http.req.raw, { action: "read", sessionId });
      const outcome = await backend.read(sessionId, context, (session) =>
        readWaitOutcome(session, { kind, invocationId }, Date.now(), context),
      );
      if (outcome) return Response.json(outcome);
      throw new NotFound(
        `This session has no ${kind} wait ${JSON.stringify(invocationId)}. Take an id from the list of waits.`,
      );
    });
  }

  return app;
}
