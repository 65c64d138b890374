import { Hono, type Context as HonoContext } from "hono";
import {
  Closed,
  type CommandOf,
  type Context,
  type InputContent,
  InvalidInput,
  MAIN_LANE,
  type OperationResult,
  readResult,
  type Session,
  SessionNotFound,
  unwrap,
} from "keelson";
import { addresses, laneHead } from "keelson/core";
import { checkCommand } from "keelson/hosting";
import { toRefusal } from "../errors.ts";
import { count, readBody, readQuery } from "../request.ts";
import type { Services } from "../routes.ts";
import type { Subscription } from "../watch/feeds.ts";
import { encodeEvents, HEARTBEAT, sseMessage, sseResponse } from "../watch/sse.ts";
import { Answer, type Start } from "./answer.ts";
import { AnswerWriter } from "./answer-writer.ts";
import { answerId, responseOf } from "./chunks.ts";
import { excerptOf } from "./excerpt.ts";
import { failureReporter } from "./failures.ts";
import { toUiMessages } from "./messages.ts";
import {
  CHAT_REQUEST,
  findLastSent,
  type PostedMessage,
  toContent,
  unsentContent,
  unsentNote,
} from "./posted.ts";

const NO_REWRITING =
  "This chat cannot edit a message or answer it a second time. Send a new message instead.";

/** The routes that the AI SDK's default transport calls. A chat is the main lane of the session with its id. */
export function chatRoutes(services: Services): Hono {
  const { backend, feeds, gate, report } = services;
  const reportFailure = failureReporter(report);
  const readIfAny = <T>(sessionId: string, context: Context, use: (session: Session) => Promise<T>) =>
    backend.read(sessionId, context, use).catch(unlessNew);

  async function respond(
    http: HonoContext,
    sessionId: string,
    writer: AnswerWriter,
    start: Start,
    context: Context,
  ) {
    const subscription = await feeds.subscribe({ sessionId, lane: MAIN_LANE, mayOperate: false }, context);
    const answer = new Answer(writer, start, services, sessionId, context);
    const chunks = answerStream(
      answer,
      subscription,
      (error) => context.abortSignal?.aborted || report(error),
      (result) => reportFailure(sessionId, result),
    );
    return sseResponse(http.req.raw, chunks, subscription.release, { "x-vercel-ai-ui-message-stream": "v1" });
  }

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

  app.get("/:id/stream", async (http) => {
    const sessionId = http.req.param("id");
    readQuery(http, {});
    const { context } = await gate.admit(http.req.raw, { action: "read", sessionId });
    const start = await backend
      .readLong(sessionId, context, (session) => openAnswer(session, context))
      .catch(unlessNew);
    if (!start) return http.body(null, 204);
    return respond(http, sessionId, new AnswerWriter(answerId(start.afterId)), start, context);
  });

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

/** A chat that nobody has written to yet has no session. */
function unlessNew(error: unknown): undefined {
  if (!(error instanceof SessionNotFound)) throw error;
}

function unlessTooLate(error: unknown): undefined {
  if (!(error instanceof Error && ["ApprovalConflict", "ApprovalNotFound"].includes(error.name))) throw error;
}

async function* answerStream(
  answer: Answer,
  { feed, next }: Subscription,
  report: (error: unknown) => void,
  onResult: (result: OperationResult) => void,
) {
  const { writer } = answer;
  for (let over = false, position: number | undefined; !over; ) {
    try {
      if (position !== undefined && !(await next(position, answer.lookAgainAt))) {
        if (feed.endedBy instanceof SessionNotFound) throw feed.endedBy;
        throw new Closed("The server stopped following this run. Resume the stream.");
      }
      position = feed.position;
      over = await answer.advance(feed.snapshot);
    } catch (error) {
      writer.end({ type: "error", errorText: toRefusal(error, report).message });
      over = true;
    }
    const messages = writer.take().map((chunk) => sseMessage(chunk));
    if (over) messages.push("data: [DONE]\n\n");
    // A client stops reading at an error, so this cannot wait for the end of the stream.
    if (answer.result) onResult(answer.result);
    yield messages.length > 0 ? encodeEvents(messages.join("")) : HEARTBEAT;
  }
}

/** Where the answer that is being written began: at the newest user message. */
async function openAnswer(session: Session, context: Context): Promise<Start | undefined> {
  const { tipId, operationId: runId } = (await session.getValue(laneHead(MAIN_LANE), context)) ?? {};
  if (!runId) return undefined;
  if ((await session.getValue(addresses.meta(runId), context))?.kind !== "run") return undefined;
  for await (const entry of tipId ? session.walkBranch({ from: tipId }, context) : []) {
    if (entry.type === "message" && entry.message.role === "user") return { afterId: entry.id, runId };
  }
  return undefined;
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
