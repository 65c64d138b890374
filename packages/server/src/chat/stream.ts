import { Closed, type OperationResult, SessionNotFound } from "keelson";
import { toRefusal } from "../errors.ts";
import type { Services } from "../routes.ts";
import type { Subscription } from "../watch/feeds.ts";
import { encodeEvents, HEARTBEAT, HEARTBEAT_MS, sseMessage, sseResponse } from "../watch/sse.ts";
import { Answer, type Start } from "./answer.ts";
import { AnswerWriter } from "./answer-writer.ts";
import { type Caller, chatTopic, unlessNew } from "./caller.ts";
import { answerId } from "./chunks.ts";
import { failureReporter } from "./failures.ts";
import { findAnswer } from "./head.ts";
import type { TransportNote } from "./protocol.ts";
import { BACKGROUND_ANSWER_ID, backgroundMessage } from "./questions.ts";

const HEADERS = { "x-vercel-ai-ui-message-stream": "v1" };
const DONE = "data: [DONE]\n\n";

/** Answers as UI message streams: `respond` streams one from a given start, and `resume` finds the one that is open. */
export function answerStreams(services: Services) {
  const { backend, feeds, report } = services;
  const reportFailure = failureReporter(report);

  async function respond(caller: Caller, start: Start, writer = new AnswerWriter(answerId(start.afterId))) {
    const { request, sessionId, context } = caller;
    const subscription = await feeds.subscribe(chatTopic(sessionId), context);
    const answer = new Answer(writer, start, services, caller);
    const chunks = answerStream(
      answer,
      subscription,
      (error) => context.abortSignal?.aborted || report(error),
      (result) => reportFailure(sessionId, result),
    );
    return sseResponse(request, chunks, subscription.release, HEADERS);
  }

  async function resume(caller: Caller, id: string | undefined) {
    const { sessionId, context } = caller;
    const ownId = id === BACKGROUND_ANSWER_ID ? undefined : id;
    const start = await backend
      .readLong(sessionId, context, (session) => findAnswer(session, ownId, context))
      .catch(unlessNew);
    if (start) return respond(caller, { ...start, isReplay: true });
    const asked = ownId === undefined && (await backgroundMessage(services, caller).catch(unlessNew));
    return asked ? respondWhole(caller, asked) : new Response(null, { status: 204 });
  }

  return { respond, resume };
}

/** Sends a message that has been written to its end. */
export function respondWhole({ request }: Caller, writer: AnswerWriter): Response {
  async function* whole() {
    yield encodeEvents([...writer.take().map((chunk) => sseMessage(chunk)), DONE].join(""));
  }
  return sseResponse(request, whole(), () => {}, HEADERS);
}

async function* answerStream(
  answer: Answer,
  { feed, next }: Subscription,
  report: (error: unknown) => void,
  onResult: (result: OperationResult) => void,
) {
  const { writer } = answer;
  let quietUntil = 0;
  for (let over = false, position: number | undefined; !over; ) {
    let note: TransportNote | undefined;
    try {
      if (position !== undefined && !(await next(position))) {
        if (feed.endedBy instanceof SessionNotFound) throw feed.endedBy;
        throw new Closed("The server stopped following this run. Resume the stream.");
      }
      position = feed.position;
      over = await answer.advance(feed.snapshot);
      if (answer.isQueued) note = "data-queued";
    } catch (error) {
      const { status, message } = toRefusal(error, report);
      if (status === 503) note = "data-interrupted";
      writer.end({ type: "error", errorText: message });
      over = true;
    }
    const messages = writer.take().map((chunk) => sseMessage(chunk));
    if (note) messages.unshift(sseMessage({ type: note, data: {}, transient: true }));
    if (over) messages.push(DONE);
    // A client stops reading at an error, so this cannot wait for the end of the stream.
    if (answer.result) onResult(answer.result);
    // Many events change nothing that a chat shows.
    if (messages.length === 0 && performance.now() < quietUntil) continue;
    quietUntil = performance.now() + HEARTBEAT_MS / 2;
    yield messages.length > 0 ? encodeEvents(messages.join("")) : HEARTBEAT;
  }
}
