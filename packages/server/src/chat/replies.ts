// What the person in a chat answers to the agent's calls. The page's messages only say what the answers are. Which
// calls wait, and for what, is read from the store, so an output that the page merely repeats is never taken.
import { setTimeout as sleep } from "node:timers/promises";
import { type Command, InvalidInput, type Session } from "keelson";
import { checkCommand } from "keelson/hosting";
import { readLanes } from "keelson/read";
import { type Refusal, toRefusal } from "../errors.ts";
import { checkResult } from "../request.ts";
import type { Services } from "../routes.ts";
import type { Start } from "./answer.ts";
import { AnswerWriter } from "./answer-writer.ts";
import { EDIT_MARK, isUnsentAnswer } from "./answers.ts";
import type { Caller } from "./caller.ts";
import { responseOf } from "./chunks.ts";
import type { PostedMessage } from "./posted.ts";
import { openCalls, Questions } from "./questions.ts";

type PostedPart = PostedMessage["parts"][number];

/** Another answer came first. That is no refusal: the part is about to show what stands. */
const TOO_LATE = ["ApprovalConflict", "ApprovalNotFound", "ResolveConflict", "CallNotFound"];
/** How often, and for how long, a background subagent's call is looked at, while its answer waits for the outcome. */
const POLL_MS = 100;
const OUTCOME_MS = 10_000;

/**
 * Stores each answer in some messages that `authorize` allows and the call takes.
 * @returns Why the others were refused, by `toolCallId`.
 */
export async function storeAnswers(
  { backend, gate }: Services,
  { request, sessionId, context }: Caller,
  messages: readonly PostedMessage[],
): Promise<Map<string, Refusal & { readonly error: unknown }>> {
  const refusals = new Map<string, Refusal & { readonly error: unknown }>();
  const answers = messages.flatMap(({ parts }) => parts.filter(isUnsentAnswer));
  if (answers.length === 0) return refusals;
  const lanes = await backend.read(sessionId, context, (session) => readLanes(session, Date.now(), context));
  const asked = new Map(openCalls(lanes).map(({ state, question }) => [state.invocationId, question?.asks]));
  for (const part of answers) {
    const isDecision = part.state === "approval-responded";
    const invocationId =
      (isDecision ? part.approval?.id : part.callProviderMetadata?.keelson?.invocationId) ?? "";
    if (asked.get(invocationId) !== (isDecision ? "approval" : "result")) continue;
    asked.delete(invocationId);
    try {
      const given = isDecision ? decisionIn(part) : resultIn(part);
      const checked = checkResult(checkCommand({ ...given, invocationId }, Date.now()));
      const admitted = await gate.admitCommand(request, sessionId, checked);
      const result = await backend.writer().execute(sessionId, admitted.command, admitted.context);
      if (!result.ok) throw result.error;
    } catch (error) {
      const refusal = toRefusal(error, () => {});
      if (refusal.status >= 500) throw error;
      if (!TOO_LATE.includes(refusal.name)) refusals.set(part.toolCallId ?? "", { ...refusal, error });
    }
  }
  return refusals;
}

/**
 * Stores the answers in a page's messages, and goes on with one of those.
 * @returns Its writer, and where the run is to be followed from. Without that, the writer has ended the message.
 */
export async function takeAnswers(
  services: Services,
  caller: Caller,
  message: PostedMessage,
  messages: readonly PostedMessage[],
): Promise<{ readonly writer: AnswerWriter; readonly start?: Start }> {
  const refusals = await storeAnswers(services, caller, messages);
  const answers = message.parts.filter(isUnsentAnswer);
  // With nothing to confirm, a page that posts by itself would go on doing so.
  if (answers.length === 0) {
    throw new InvalidInput(
      "The last message is neither a user's nor one with a new decision or a client tool's output. Send one that is, or load the chat again.",
    );
  }
  const refused = answers.flatMap(({ toolCallId = "" }) => refusals.get(toolCallId) ?? []);
  const refusal = refused.length === answers.length ? refused[0] : undefined;
  const wasForewarned = answers.every((part) => part.callProviderMetadata?.keelson?.mayDecide !== true);
  if (refusal?.status === 403 && wasForewarned) throw refusal.error;

  const writer = new AnswerWriter(message.id);
  writer.tools.adopt(message, new Map([...refusals].map(([toolCallId, why]) => [toolCallId, why.message])));
  const questions = new Questions(writer, services, caller);
  const responseId = writer.tools
    .open()
    .flatMap(({ toolCallId }) => responseOf(toolCallId) ?? [])
    .at(-1);
  if (responseId && !refusal) {
    const { sessionId, context } = caller;
    const start = await services.backend.read(sessionId, context, (session) =>
      pickUp(session, writer, responseId, caller),
    );
    await questions.update();
    return { writer, start };
  }

  // Only background subagents were answered, or nobody, so the chat's own run has nothing to add.
  const endsAt = Date.now() + (refusal ? 0 : OUTCOME_MS);
  while ((await questions.update()) && Date.now() < endsAt)
    await sleep(POLL_MS, undefined, { signal: caller.request.signal });
  await questions.update(true);
  writer.end(
    refusal ? { type: "error", errorText: refusal.message } : { type: "finish", finishReason: "stop" },
  );
  return { writer };
}

function decisionIn({ approval }: PostedPart): Partial<Command> {
  const { approved, reason } = approval ?? {};
  if (approved === undefined) throw new InvalidInput("The decision has no `approved`. Pass true or false.");
  if (!approved || !reason?.startsWith(EDIT_MARK)) return { kind: approved ? "approve" : "deny", reason };
  try {
    return { kind: "approve", args: JSON.parse(reason.slice(EDIT_MARK.length)) };
  } catch (cause) {
    throw new InvalidInput("The edit is not JSON. Pass editedApproval all of the call's arguments.", {
      cause,
    });
  }
}

function resultIn({ state, output = "", errorText = "The tool failed." }: PostedPart): Partial<Command> {
  return {
    kind: "resolve",
    result: state === "output-error" ? { content: errorText, isError: true } : output,
  };
}

/** Picks an answer up at the response whose calls are still open on the page. */
async function pickUp(session: Session, writer: AnswerWriter, responseId: string, { context }: Caller) {
  const response = await session.getEntry(responseId, context);
  // A response and its usage row are written together, and the row names their run.
  const [row] = response ? await session.readUsage({ cursor: response.seq, limit: 1 }, context) : [];
  if (response?.type !== "message" || response.message.role !== "assistant" || !row?.runId)
    throw new InvalidInput("This chat has no such tool call. Load the chat again.");
  writer.expectResults(response.id, response.message);
  return { afterId: response.id, runId: row.runId, isContinued: true as const };
}
