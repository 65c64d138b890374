import type { Context as HonoContext } from "hono";
import { type Context, InvalidInput, type Session } from "keelson";
import type { Services } from "../routes.ts";
import { AnswerWriter } from "./answer-writer.ts";
import { responseOf } from "./chunks.ts";
import type { PostedMessage } from "./posted.ts";

/** What the person in a chat replies to the agent's calls. */
export function chatReplies({ backend, gate }: Services) {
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

  return {
    /** Stores the replies in an assistant's message, and says where that message goes on. */
    async goOn(http: HonoContext, sessionId: string, message: PostedMessage, context: Context) {
      await decide(http, sessionId, message);
      return backend.read(sessionId, context, (session) => goOn(session, message, context));
    },
    /** Stores the replies that come with a new message, in the messages before it. */
    async storeBefore(http: HonoContext, sessionId: string, earlier: readonly PostedMessage[]) {
      const previous = earlier.at(-1);
      if (previous) await decide(http, sessionId, previous);
    },
  };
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
