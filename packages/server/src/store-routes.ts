import { Hono } from "hono";
import type { RunStatus, SpendQuery } from "keelson";
import { withRetryable } from "keelson/hosting";
import { findQuotas, findUpcoming, type UpcomingQuery } from "keelson/read";
import { z } from "zod";
import { toRefusal } from "./errors.ts";
import { count, instant, readBody, readQuery } from "./request.ts";
import type { Services } from "./routes.ts";

const text = z.string().optional();
const SCOPE = { since: instant.optional(), until: instant.optional(), actor: text, prefix: text };
const LIST = { prefix: text, cursor: text, limit: count(1000).optional() };
const PAGE = { ...SCOPE, ...LIST };

/** The routes that ask across sessions. The repo checks the values that are left as text here. */
export function storeRoutes({ backend, gate, report }: Services): Hono {
  const app = new Hono();

  app.get("/runs", async (http) => {
    const shape = { ...PAGE, status: text, withRetryable: z.stringbool().optional() };
    const { status, withRetryable: looksAtLanes, ...query } = readQuery(http, shape);
    const { context, prefix } = await gate.admitQuery(http.req.raw, "runs", query);
    const statuses = status?.split(",") as RunStatus[] | undefined;
    const page = await backend.repo.runs({ ...query, status: statuses, prefix }, context);
    const runs = looksAtLanes ? await withRetryable(backend.repo, page.runs, context) : page.runs;
    return Response.json({ ...page, runs });
  });

  app.get("/spend", async (http) => {
    const query = readQuery(http, { ...SCOPE, groupBy: text, per: text, top: z.coerce.number().optional() });
    const { context, prefix } = await gate.admitQuery(http.req.raw, "spend", query);
    return Response.json(await backend.repo.spend({ ...query, prefix } as SpendQuery, context));
  });

  app.get("/quotas", async (http) => {
    const query = readQuery(http, { ...LIST, keyPrefix: text });
    const { context, prefix } = await gate.admitQuery(http.req.raw, "quotas", query);
    return Response.json(
      await backend.inTurn(() => findQuotas(backend.repo, { ...query, prefix }, Date.now(), context)),
    );
  });

  app.get("/upcoming", async (http) => {
    const query = readQuery(http, { ...LIST, kind: text });
    const { context, prefix } = await gate.admitQuery(http.req.raw, "upcoming", query);
    const page = await backend.inTurn(() =>
      findUpcoming(backend.repo, { ...query, prefix } as UpcomingQuery, context),
    );
    const [upcoming, unreadable] = await gate.readable(http.req.raw, page.upcoming, page.unreadable);
    return Response.json({ ...page, now: Date.now(), upcoming, unreadable });
  });

  app.post("/retry", async (http) => {
    const query = await readBody(http, z.strictObject(PAGE), http.req.raw.clone());
    const { context, prefix } = await gate.admitQuery(http.req.raw, "retry", query);
    const page = await backend.writer().retry({ ...query, prefix }, context);
    const refused = page.refused.map(({ error, ...run }) => {
      const { name, message } = toRefusal(Object.assign(new Error(), error), report);
      return { ...run, error: { name, message } };
    });
    return Response.json({ ...page, refused }, { status: 202 });
  });

  return app;
}
