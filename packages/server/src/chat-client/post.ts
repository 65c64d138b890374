import type { ChatTransport, UIMessage } from "ai";
import { hasUnsentAnswers, isUnsentAnswer } from "../chat/answers.ts";
import { contentOf, isQueued, isToolPart } from "./marks.ts";

type Send = Parameters<ChatTransport<UIMessage>["sendMessages"]>[0];

/** A text or a file of more characters is left out of an unsent message, if the server finds its request too large. */
const LONG_PART_CHARS = 16 * 1024;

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

/**
 * The messages without the long parts of all but the last, or nothing if they have none. The server puts a note in
 * place of each. An unsent message goes with every later one, so one that is too large would otherwise end the chat.
 */
export function lightened(messages: readonly UIMessage[]): object[] | undefined {
  const isLong = (part: UIMessage["parts"][number]) => contentOf(part).length > LONG_PART_CHARS;
  const earlier = messages.slice(0, -1);
  if (!earlier.some(({ parts }) => parts.some(isLong))) return undefined;
  const light = earlier.map((message) => ({
    ...message,
    parts: message.parts.map((part) => (isLong(part) ? { type: part.type } : part)),
  }));
  return [...light, ...messages.slice(-1)];
}

/** `crypto.randomUUID` is missing from pages that are served without TLS. */
export function randomId(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
