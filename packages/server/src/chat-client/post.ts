import type { ChatTransport, UIMessage } from "ai";
import { hasUnsentAnswers, isUnsentAnswer } from "../chat/answers.ts";
import { isQueued, isToolPart } from "./marks.ts";

type Send = Parameters<ChatTransport<UIMessage>["sendMessages"]>[0];

/** The message that a request is about, and as little of the chat as the route needs with it. */
export function toPost({ messages, trigger, messageId }: Send) {
  const last = messages.at(-1) as UIMessage;
  const named = trigger === "submit-message" ? messages.find(({ id }) => id === messageId) : undefined;
  const isAnswered = ({ parts }: UIMessage) => parts.some(isUnsentAnswer);
  // Answers that were given during a stream are posted at its end, in the name of whichever message is last.
  const answered =
    named && !isAnswered(named) && hasUnsentAnswers({ messages }) ? messages.findLast(isAnswered) : named;
  if (answered?.role === "assistant")
    return { message: answered, messages: [toolPartsOf(answered)], messageId: answered.id };

  // The server may lack any of the user's last messages. The one before them says where they belong.
  const start = messages.slice(0, -1).findLastIndex((each) => each.role !== "user" || isQueued(each));
  const before = messages[start];
  return {
    message: last,
    messages: [...(before ? [toolPartsOf(before)] : []), ...messages.slice(start + 1)],
    messageId,
  };
}

/** The server has an old message already, and needs only to know how the page shows its calls. */
function toolPartsOf({ id, role, parts }: UIMessage): UIMessage {
  const bare = { input: undefined, output: undefined, errorText: undefined };
  const calls = parts.filter(isToolPart).map((part) => (isUnsentAnswer(part) ? part : { ...part, ...bare }));
  return { id, role, parts: calls as UIMessage["parts"] };
}

/** `crypto.randomUUID` is missing from pages that are served without TLS. */
export function randomId(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
