import { Hono, type Context as HonoContext } from "hono";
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
import { answerId, responseOf } from "./chunks.ts";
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
import { answerStreams, unlessNew } from "./stream.ts";

const NO_REWRITING =
  "This chat cannot edit a message or answer it a second time. Send a new message instead.";

/** The routes that the AI SDK's default transport calls. A chat is the main lane of the session with its id. */
export function chatRoutes(services: Services): Hono {
  const { backend, gate } = services;
  const { respond, resume } = answerStreams(services);
  const readIfAny = <T>(sessionId: string, context: Context, use: (session: Session) => Promise<T>) =>
    backend.read(sessionId, context, use).catch(unlessNew);

  /**
   * Stores the decisions that a message carries, or none if `authorize` refuses any. One that comes too late changes
   * nothing, and the stream shows what stands.
   */
  async function decide(http: HonoContext, sessionId: string, { parts }: PostedMessage): Promise<void> {
    const decisions = [];
    for (const { state, approval } of parts) {
      if (state !== "approval-responded" || approval?.approved === undefined) continue;
      const { id: invocationId, reason } = approval;
      const kind = approval.approved ? "approve" : "deny";
      const admitted = await gate
        .admitCommand(http.req.raw, sessionId, { kind, invocationId, reason })
        .catch(unlessTooLate);
      if (admitted) decisions.push(admitted);
    }
    for (const { command, context } of decisions) {
      const result = await backend.writer().execute(sessionId, command, context);
      if (!result.ok) unlessTooLate(result.error);
    }
  }

  const app = new Hono();

  app.post("/", async (http) => {
    const { id: sessionId, messages, trigger, messageId } = await readBody(http, CHAT_REQUEST);
    const { context } = await gate.admit(http.req.raw, { action: "read", sessionId });
    const resubmitted = trigger === "submit-message" && messages.find(({ id }) => id === messageId);
    const message = resubmitted || (messages.at(-1) as PostedMessage);

    if (message.role === "assistant") {
      await decide(http, sessionId, message);
      const { writer, start } = await backend.read(sessionId, context, (session) =>
        goOn(session, message, context),
      );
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
      if (previous) await decide(http, sessionId, previous);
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

function unlessTooLate(error: unknown): undefined {
  if (!(error instanceof Error && ["ApprovalConflict", "ApprovalNotFound"].includes(error.name))) throw error;
}

/** Picks an answer up at the response whose calls the client has last seen. */
async function goOn(session: Session, { id, parts }: PostedMessage, context: Context) {
  const known = parts.flatMap(({ toolCallId }) => toolCallId ?? []);
  const responseId = known.map(responseOf).findLast(Boolean);
  const response = responseId ? await session.getEntry(responseId, context) : undefined;
  // A response and its usage row are written together, and the row names their run.
  const [row] = response ? await session.readUsage({ cursor: response.seq, limit: 1 }, context) : [];
  if (response?.type !== "message" || response.message.role !== "assistant" || !row?.runId) {
    throw new InvalidInput(
      "The last message is neither a user's nor one that asked for approval. Send one that is.",
    );
  }
  const writer = new AnswerWriter(id, known);
  writer.expectResults(response.id, response.message);
  const delegated = parts.flatMap(({ state, toolCallId }) =>
    state === "approval-responded" && toolCallId && !responseOf(toolCallId) ? toolCallId : [],
  );
  return { writer, start: { afterId: response.id, runId: row.runId, delegated } };
}

/** A message from the history counts as answered. One that the client sent is, once its run has ended. */
async function wasAnswered(session: Session, id: string, context: Context): Promise<boolean> {
  const runId = (await session.getValue(addresses.send(id), context))?.runId;
  return Boolean(runId ? await readResult(session, runId, context) : await session.getEntry(id, context));
}
