import { Hono } from "hono";
import { z } from "zod";
import { count, readBody, readQuery } from "../request.ts";
import type { Services } from "../routes.ts";
import { Ask } from "./ask.ts";
import { admitCaller, unlessNew } from "./caller.ts";
import { respondAtChange } from "./changes.ts";
import { readHistory } from "./history.ts";
import { CHAT_REQUEST } from "./posted.ts";
import { takeAnswers } from "./replies.ts";
import { answerStreams, respondWhole } from "./stream.ts";

/** The routes that a chat's transport calls. A chat is the main lane of the session with its id. */
export function chatRoutes(services: Services): Hono {
  const { backend, gate } = services;
  const { respond, resume } = answerStreams(services);

  const app = new Hono();

  app.post("/", async (http) => {
    // The body stays unread, so that `authorize` can look at the application's own fields.
    const posted = await readBody(http, CHAT_REQUEST, http.req.raw.clone());
    const { id: sessionId, messages, trigger, messageId } = posted;
    const caller = await admitCaller(gate, http.req.raw, sessionId);
    const submitted = messages.find(({ id }) => id === messageId) ?? messages.at(-1);

    if (trigger === "submit-message" && submitted?.role === "assistant") {
      const { writer, start } = await takeAnswers(services, caller, submitted, messages);
      return start ? respond(caller, start, writer) : respondWhole(caller, writer);
    }
    return respond(caller, await new Ask(services, caller, posted).start());
  });

  app.get("/:id/stream", async (http) => {
    const caller = await admitCaller(gate, http.req.raw, http.req.param("id"));
    return resume(caller, readQuery(http, { answer: z.string().optional() }).answer);
  });

  app.get("/:id/changes", async (http) => {
    const caller = await admitCaller(gate, http.req.raw, http.req.param("id"));
    return respondAtChange(services, caller, readQuery(http, { after: z.string().optional() }).after);
  });

  app.post("/:id/stop", async (http) => {
    const sessionId = http.req.param("id");
    await readBody(http, z.looseObject({}), http.req.raw.clone());
    const stop = async () => {
      const { command, context } = await gate.admitCommand(http.req.raw, sessionId, { kind: "abort" });
      const result = await backend.writer().execute(sessionId, command, context);
      if (!result.ok && result.error.name !== "NothingToAbort") throw result.error;
    };
    await stop().catch(unlessNew);
    return http.body(null, 204);
  });

  app.get("/:id/messages", async (http) => {
    const { sessionId, context } = await admitCaller(gate, http.req.raw, http.req.param("id"));
    const query = readQuery(http, { limit: count(100_000).default(1000), from: z.string().optional() });
    const history = backend.readLong(sessionId, context, (session) => readHistory(session, query, context));
    return Response.json((await history.catch(unlessNew)) ?? []);
  });

  return app;
}
