// A history that was kept for one model's window, as a fallback with a smaller one is shown it. Nothing is stored and
// no summary is asked for, so the lane's own model finds all of it again when it is back.

import { frozen, type Message, messageText } from "@keelson/session";
import { listCalls } from "./calls-made.ts";
import { lastResponseAt } from "./entry-messages.ts";
import { GO_ON, userNote } from "./repairs.ts";
import { clipToTokens, messageTokens, tokensOf } from "./size.ts";

const NOTE = "[This model cannot be shown the whole conversation, so earlier messages are left out here.]";

/** The cut moves by this share of the room at a time. In between each request extends the last, and caches hold. */
const STEP = 1 / 4;
/** The share of the room for the first message, which sets the task or is the summary of all that came before. */
const OPENING = 1 / 8;
/** The share for other things that the user has said before the cut. */
const INSTRUCTIONS = 1 / 8;
/** The share for the calls of earlier runs. Those of this run take what they need. */
const EARLIER_CALLS = 1 / 8;

/** What is left of a history. */
export interface Shortened {
  readonly messages: readonly Message[];
  /** How many messages are not shown whole. */
  readonly omitted: number;
  /** What it takes to list the run's own calls that are not shown. */
  readonly callTokens: number;
}

/**
 * The newest messages that fit `room`, in estimated tokens, after the most telling of the others. The user's last
 * words and the last response with its results are always whole, even if they are too large.
 * @param turns How many responses there have been since the run began. The model is told of every call in those.
 */
export function shorten(messages: readonly Message[], room: number, turns: number): Shortened {
  const whole = { messages, omitted: 0, callTokens: 0 };
  const total = tokensOf(messages);
  const asked = lastPrompts(messages);
  const latest = asked.to === messages.length ? asked.from : lastResponseAt(messages);
  if (total <= room || latest <= 0) return whole;

  const responses = messages.flatMap(({ role }, at) => (role === "assistant" ? at : []));
  // The run's first turns are then in the summary, which is all that tells of their calls.
  const isSummarised = turns > responses.length;
  const ownFrom = isSummarised ? 0 : Math.min(responses[responses.length - turns] ?? asked.from, asked.from);
  const opening = isSummarised ? Number.POSITIVE_INFINITY : room * OPENING;

  const step = Math.max(room * STEP, 1);
  let cut = 0;
  let dropped = 0;
  for (let target = Math.ceil((total - room) / step) * step; ; target += step) {
    // A result stays with its call.
    while (cut < latest && (dropped < target || messages[cut]?.role === "toolResult"))
      dropped += messageTokens(messages[cut++] as Message);
    const before = messages.slice(0, cut);
    const kept = keptBefore(before, asked.from, room * INSTRUCTIONS, opening);
    const calls = listCalls(before, ownFrom, room * EARLIER_CALLS);
    const note = frozen(userNote(`${NOTE}\n${calls.text}`.trimEnd(), (messages[cut] as Message).timestamp));
    if (cut < latest && tokensOf([...kept, note]) + total - dropped > room) continue;
    const omitted = cut - kept.filter((message) => messages.includes(message)).length;
    if (omitted === 0) return whole;
    const shown = Object.freeze([...kept, note, ...messages.slice(cut)]);
    return { messages: shown, omitted, callTokens: calls.ownTokens };
  }
}

/**
 * @param askedFrom Where the user's last words begin.
 * @param room For the user's other words, and `opening` for the first message.
 */
function keptBefore(before: readonly Message[], askedFrom: number, room: number, opening: number): Message[] {
  const kept: Message[] = [];
  let left = room;
  for (let at = before.length - 1; at >= 0; at--) {
    const message = before[at] as Message;
    if (message.role !== "user") continue;
    if (at < askedFrom && at > 0) left -= messageTokens(message);
    if (at >= askedFrom || (at > 0 && left >= 0)) kept.push(message);
    else if (at === 0) kept.push(clipped(message, opening));
  }
  return kept.reverse();
}

function clipped(message: Message, maxTokens: number): Message {
  if (messageTokens(message) <= maxTokens) return message;
  return frozen(userNote(clipToTokens(messageText(message), maxTokens).trim() || "…", message.timestamp));
}

/** The positions of the last user messages in a row. Keelson's own note to go on says nothing of what was asked. */
function lastPrompts(messages: readonly Message[]): { readonly from: number; readonly to: number } {
  const to =
    messages.findLastIndex((message) => message.role === "user" && messageText(message) !== GO_ON) + 1;
  return { from: messages.slice(0, to).findLastIndex(({ role }) => role !== "user") + 1, to };
}
