import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Hono } from "hono";
import { type Context, type LaneSnapshot, MAIN_LANE, unwrap } from "keelson";
import { z } from "zod";
import { readBody, readQuery } from "../request.ts";
import type { Services } from "../routes.ts";
import type { Subscription } from "../watch/feeds.ts";
import { encodeEvents, HEARTBEAT, sseMessage, sseResponse } from "../watch/sse.ts";
import { LIFETIME_MS } from "../watch/watch-stream.ts";
import { answerId } from "./chunks.ts";
import { findAnswer } from "./find-answer.ts";
import type { ChatStanding } from "./protocol.ts";
import { standstillOf } from "./standstill.ts";
import { unlessNew } from "./stream.ts";

/** A session that does not exist cannot be watched, so the server looks for it this often. */
const NEW_CHAT_POLL_MS = 2000;
const NEW_CHAT: ChatStanding = { version: "new" };

/** The routes with which a page follows a chat between its answers, and stops it. */
export function changeRoutes({ backend, feeds, gate }: Services): Hono {
  const app = new Hono();

  // One event, as soon as the chat's version is not `after`. A watch holds no session open and no place in a host.
  app.get("/:id/changes", async (http) => {
    const sessionId = http.req.param("id");
    const { context } = await gate.admit(http.req.raw, { action: "read", sessionId });
    const { after } = readQuery(http, { after: z.string().optional() });
    const subscribe = () =>
      feeds.subscribe({ sessionId, lane: MAIN_LANE, mayOperate: false }, context).catch(unlessNew);
    let subscription: Subscription | undefined = await subscribe();
    let released = false;
    const release = () => {
      released = true;
      subscription?.release();
    };

    async function* events(): AsyncGenerator<Uint8Array, void, void> {
      const endsAt = performance.now() + LIFETIME_MS;
      const isNews = (version: string) => version !== after || performance.now() > endsAt;
      while (!subscription) {
        if (isNews(NEW_CHAT.version)) return yield encodeEvents(sseMessage(NEW_CHAT));
        yield HEARTBEAT;
        await sleep(NEW_CHAT_POLL_MS, undefined, { ref: false });
        if (released) return;
        subscription = await subscribe();
        if (released) return release();
      }
      const { feed, next } = subscription;
      for (let position = feed.position; !isNews(versionOf(feed.snapshot)); position = feed.position) {
        yield HEARTBEAT;
        if (!(await next(position))) return;
      }
      yield encodeEvents(sseMessage(await standingOf(sessionId, feed.snapshot, context)));
    }
    return sseResponse(http.req.raw, events(), release);
  });

  app.post("/:id/stop", async (http) => {
    const sessionId = http.req.param("id");
    // The application's own fields are for `authorize`.
    await readBody(http, z.looseObject({}), http.req.raw.clone());
    const stop = async () => {
      const { command, context } = await gate.admitCommand(http.req.raw, sessionId, { kind: "abort" });
      const result = await backend.writer().execute(sessionId, command, context);
      if (result.ok || result.error.name !== "NothingToAbort") unwrap(result);
    };
    await stop().catch(unlessNew);
    return http.body(null, 204);
  });

  async function standingOf(
    sessionId: string,
    snapshot: LaneSnapshot,
    context: Context,
  ): Promise<ChatStanding> {
    const { operation } = snapshot;
    const version = versionOf(snapshot);
    const start =
      operation &&
      (await backend.readLong(sessionId, context, (session) => findAnswer(session, undefined, context)));
    if (!operation || !start) return { version };
    const stopping = operation.status === "aborting" || undefined;
    return { version, answer: { id: answerId(start.afterId), waits: standstillOf(operation), stopping } };
  }

  return app;
}

function versionOf({ tipId, operation, lastResult, queues, setAside, faulted }: LaneSnapshot): string {
  const queued = [...queues.steer, ...queues.followUp, ...queues.nextRun].map(({ entryId }) => entryId);
  const run = operation && [operation.id, operation.missing, standstillOf(operation)];
  const shown = [tipId, lastResult?.runId, run, queued, Boolean(setAside), faulted];
  return createHash("sha256").update(JSON.stringify(shown)).digest("base64url").slice(0, 22);
}
