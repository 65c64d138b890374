// How a page's messages are brought in line with the server's. The history is the truth, but it has nothing of a call
// that waits or of a response in flight, and nothing that the server did not keep.
import type { UIMessage } from "ai";
import { isUnsentAnswer } from "../chat/answers.ts";
import type { ChatStanding } from "../chat/protocol.ts";
import { contentOf, isQueued, isToolPart, isUnsent, waitsOf, withMark } from "./marks.ts";
import { randomId } from "./post.ts";

const lastAnswer = (messages: readonly UIMessage[]) => messages.findLast(({ role }) => role === "assistant");

/** The answer that has moved on from what the page shows, if any. */
export function answerToResume(
  shown: readonly UIMessage[],
  stored: readonly UIMessage[],
  standing: ChatStanding,
): string | undefined {
  const last = lastAnswer(shown);
  const { answer } = standing;
  if (answer) return answer.stopping || (last && standsSo(last, standing)) ? undefined : answer.id;
  // It went on and ended between two looks. Only a replay says how, and lets the SDK call `onFinish` or `onError`.
  if (!last || waitsOf(last).length === 0) return undefined;
  const asked = shown[shown.indexOf(last) - 1];
  return [last.id, asked?.id].includes(stored.at(-1)?.id) ? last.id : undefined;
}

/** Whether a message is the open answer, with the waits and the questions that it has now. */
function standsSo(message: UIMessage, { answer, questionIds = [] }: ChatStanding): boolean {
  const asked = message.parts.flatMap((part) => {
    if (!isToolPart(part) || part.state.startsWith("output-")) return [];
    const info = part.callProviderMetadata?.keelson;
    return info?.asks ? String(info.invocationId) : [];
  });
  return (
    message.id === answer?.id &&
    JSON.stringify(waitsOf(message)) === JSON.stringify(answer.waits) &&
    asked.toSorted().join() === questionIds.toSorted().join()
  );
}

/**
 * The stored messages, then the open answer as the page has it, the queued messages, and the unsent ones.
 * @param lostIds Messages that were posted, and that the server no longer has.
 */
export function merge<Message extends UIMessage>(
  shown: readonly Message[],
  stored: readonly Message[],
  openId: string | undefined,
  lostIds: ReadonlySet<string>,
): Message[] {
  const storedById = new Map(stored.map((message) => [message.id, message]));
  const unsent = shown.flatMap((message) => {
    const kept = storedById.get(message.id);
    // An edit that never arrived has the id of the message that it was to replace.
    if (kept) return isUnsent(message) && !holds(kept, message) ? asUnsent(message) : [];
    if (isQueued(message) || lostIds.has(message.id)) return asUnsent(message);
    return isUnsent(message) ? message : [];
  });
  const after = [...stored.filter(isQueued), ...unsent];
  const isOpen = ({ id }: Message) => id === openId;
  // An answer that has no part yet holds its place, or the SDK would put it below the queued messages.
  const placeholder = openId && after.length > 0 ? { id: openId, role: "assistant", parts: [] } : [];
  const open = shown.find(isOpen) ?? stored.find(isOpen) ?? (placeholder as Message | []);
  return stored.filter((message) => !isOpen(message) && !isQueued(message)).concat(open, after);
}

/** Whether a stored message has all that the page's has. */
function holds(stored: UIMessage, shown: UIMessage): boolean {
  const contents = ["", ...stored.parts.map(contentOf)];
  return shown.parts.every((part) => contents.includes(contentOf(part)));
}

/** An unsent copy of a message whose id the server has used up. */
export function asUnsent<Message extends UIMessage>(message: Message): Message {
  return withMark({ ...message, id: randomId() }, "unsent");
}

/** The message as it was before the page's answers, so that they can be given again. */
export function withoutAnswers<Message extends UIMessage>(message: Message): Message {
  const parts = message.parts.map((part) => {
    if (!isToolPart(part) || !isUnsentAnswer(part)) return part;
    return part.state === "approval-responded"
      ? { ...part, state: "approval-requested", approval: { id: part.approval.id } }
      : { ...part, state: "input-available", output: undefined, errorText: undefined };
  });
  return { ...message, parts };
}
