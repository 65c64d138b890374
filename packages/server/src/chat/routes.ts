import { Hono } from "hono";
import {
  type CommandOf,
  type Context,
  type InputContent,
  InvalidInput,
  MAIN_LANE,
  readResult,
  type Session,
  unwrap,
} from "keelson";
import { addresses, laneHead } from "keelson/core";
import { checkCommand } from "keelson/hosting";
import { toRefusal } from "../errors.ts";
import { count, readBody, readQuery } from "../request.ts";
import type { Services } from "../routes.ts";
import { AnswerWriter } from "./answer-writer.ts";
import { answerId } from "./chunks.ts";
import { excerptOf } from "./excerpt.ts";
import { toUiMessages } from "./messages.ts";
import {
  CHAT_REQUEST,
  findLastSent,
  type PostedMessage,
  toContent,
  unsentContent,
  unsentNote,
} from "./posted.ts";
import { chatReplies } from "./replies.ts";
import { answerStreams, unlessNew } from "./stream.ts";

const NO_REWRITING =
  "This chat cannot edit a message or answer it a second time. Send a new message instead.";

/** The routes that the AI SDK's default transport calls. A chat is the main lane of the session with its id. */
export function chatRoutes(services: Services): Hono {
  const { backend, gate } = services;
  const { respond, resume } = answerStreams(services);
  const replies = chatReplies(services);
  const readIfAny = <T>(sessionId: string, context: Context, use: (session: Session) => Promise<T>) =>
    backend.read(sessionId, context, use).catch(unlessNew);

  const app = new Hono();

  app.post("/", async (http) => {
    const { id: sessionId, messages, trigger, messageId } = await readBody(http, CHAT_REQUEST);
    const { context } = await gate.admit(http.req.raw, { action: "read", sessionId });
    const resubmitted = trigger === "submit-message" && messages.find(({ id }) => id === messageId);
    const message = resubmitted || (messages.at(-1) as PostedMessage);

    if (message.role === "assistant") {
      const { writer, start } = await replies.goOn(http, sessionId, message, context);
      return respond(http, sessionId, writer, start, context);
    }

    const content = toContent(message);
    // `regenerate` is also how a client retries a request that failed, which is fine until the message is answered.
    const repeats =
      trigger === "regenerate-message" &&
      (await readIfAny(sessionId, context, (session) => wasAnswered(session, message.id, context)));
    if (resubmitted || repeats) throw new InvalidInput(NO_REWRITING);
    const earlier = messages.slice(0, -1);
    const previous = earlier.at(-1);
    const lastSentId =
      previous?.role === "user"
        ? await readIfAny(sessionId, context, (session) => findLastSent(session, earlier, context))
        : undefined;
    const sendAfter = async (before: readonly InputContent[]) => {
      const input = { role: "user" as const, content: [...before, ...content] };
      const send = checkCommand({ kind: "send", message: input, id: message.id }, Date.now());
      const { command } = await gate.admitCommand(http.req.raw, sessionId, send as CommandOf<"send">);
      await replies.storeBefore(http, sessionId, earlier);
      return unwrap(await backend.writer().execute(sessionId, command, context));
    };
    const unsent = unsentContent(earlier, lastSentId);
    const { id, entryId } = await sendAfter(unsent).catch((error: unknown) => {
      // Only a try shows whether it was the file that the model or `authorize` refused the first time.
      if (!unsent.some(({ type }) => type === "file") || toRefusal(error, () => {}).status >= 500)
        throw error;
      return sendAfter(unsent.map((block) => (block.type === "file" ? unsentNote("file") : block)));
    });
    return respond(
      http,
      sessionId,
      new AnswerWriter(answerId(entryId)),
      { afterId: entryId, sendId: id },
      context,
    );
  });

  app.get("/:id/stream", (http) => resume(http, http.req.param("id")));

  app.get("/:id/messages", async (http) => {
    const sessionId = http.req.param("id");
    const { context } = await gate.admit(http.req.raw, { action: "read", sessionId });
    const { limit } = readQuery(http, { limit: count(100_000).default(1000) });
    const entries = await backend
      .readLong(sessionId, context, async (session) => {
        const from = (await session.getValue(laneHead(MAIN_LANE), context))?.tipId;
        return from ? excerptOf(session.walkBranch({ from, limit }, context)) : [];
      })
      .catch(unlessNew);
    return Response.json(toUiMessages(entries ?? []));
  });

  return app;
}

/** A message from the history counts as answered. One that the client sent is, once its run has ended. */
async function wasAnswered(session: Session, id: string, context: Context): Promise<boolean> {
  const runId = (await session.getValue(addresses.send(id), context))?.runId;
  return Boolean(runId ? await readResult(session, runId, context) : await session.getEntry(id, context));
}
