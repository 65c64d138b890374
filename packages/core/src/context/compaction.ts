import { type Entry, jsonSize, type Message } from "@keelson/session";
import type { ContextPosition, SummaryGoal } from "../state/operation.ts";
import type { CompactionSettings } from "../state/settings.ts";
import { showEdits } from "./edits.ts";
import { type EntryProjectors, entryMessages, isFailedResponse } from "./entry-messages.ts";
import { hasFile } from "./files.ts";
import { hasMedia, messageTokens, withoutMedia } from "./size.ts";

/** What a summary replaces, and what it leaves. */
export interface SummarySource {
  /** An earlier summary, which the new one carries forward. */
  readonly previousSummary: string;
  readonly messages: readonly Message[];
  readonly retainedTail: readonly Message[];
}

/** What a context has to fit. */
interface Room {
  readonly contextWindow: number;
  readonly maxBytes: number;
  /** How many tokens the model counts for each one that is estimated. */
  readonly scale: number;
}

interface Item extends ContextPosition {
  readonly message: Message;
}

/** Whether a context of this size leaves too little of the window free. */
export function overThreshold(tokens: number, settings: CompactionSettings, contextWindow: number): boolean {
  return settings.enabled && tokens > usableTokens(contextWindow, settings.reserveTokens);
}

/** How much of a window a request's input may take. */
export function usableTokens(contextWindow: number, reserveTokens: number): number {
  return contextWindow - Math.min(reserveTokens, contextWindow / 4);
}

/**
 * Chooses where to cut a transcript, never between a call and its result.
 * @returns The first message to retain (null for none), or undefined if compacting would gain nothing.
 */
export function planCompaction(
  transcript: readonly Entry[],
  projectors: EntryProjectors,
  reason: "manual" | "threshold" | "overflow",
  settings: CompactionSettings,
  { contextWindow, maxBytes, scale }: Room,
): ContextPosition | null | undefined {
  const items = itemsOf(transcript, projectors);
  const dropsMedia = reason === "manual" && items.some(({ message }) => hasMedia(message));
  const heldBytes = jsonSize(transcript);
  const isFresh = transcript.at(-1)?.type === "compaction" && heldBytes <= maxBytes / 2;
  // Entries that the model does not see take memory too, and a compaction drops them even if it summarises nothing.
  const sheds = heldBytes - jsonSize(items.map(({ message }) => message)) > maxBytes / 4;
  if (items.length === 0) return sheds ? null : undefined;
  if (isFresh && reason !== "overflow" && !dropsMedia) return undefined;
  const keepTokens = Math.min(settings.keepRecentTokens, contextWindow / 4) / scale;
  const positionAt = (index: number) => {
    const item = items[index];
    return item ? { entryId: item.entryId, offset: item.offset } : null;
  };

  let cut = items.length;
  let tokens = 0;
  let bytes = 0;
  for (const [index, { message }] of [...items.entries()].reverse()) {
    const kept = dropsMedia ? withoutMedia(message) : message;
    tokens += messageTokens(kept);
    bytes += jsonSize(kept);
    if (tokens > keepTokens || bytes > maxBytes / 4) break;
    if (message.role !== "toolResult") cut = index;
  }

  if (reason === "threshold") {
    // The request has not failed yet, so the newest message stays as it is, unless it is a turn that memory cannot hold.
    const newest = items.findLastIndex(({ message }) => message.role !== "toolResult");
    if (items[newest]?.message.role === "user" || jsonSize(items.slice(newest)) <= maxBytes)
      cut = Math.min(cut, newest);
    // No summary can stand in for a file that the model has yet to see.
    const answered = items.findLastIndex(({ message }) => message.role !== "user");
    const unseen = items.findIndex(({ message }, at) => at > answered && hasFile(message));
    if (unseen >= 0 && jsonSize(items.slice(unseen)) <= maxBytes / 2) cut = Math.min(cut, unseen);
    return cut > 0 || sheds ? positionAt(Math.max(cut, 0)) : undefined;
  }
  if (cut > 0) return positionAt(cut);
  // All of it would fit in the tail, yet it has to shrink: keep the last exchange, if there is an earlier one.
  const lastPrompt = items.findLastIndex(({ message }) => message.role === "user");
  return lastPrompt > 0 ? positionAt(lastPrompt) : null;
}

/** Finds the messages that a goal names. The tip does not move while a summary is made. */
export function summarySource(
  transcript: readonly Entry[],
  projectors: EntryProjectors,
  goal: SummaryGoal,
): SummarySource {
  const indexOf = (id: string | null) => transcript.findLastIndex((entry) => entry.id === id);
  const entries = goal.kind === "navigation" ? transcript.slice(indexOf(goal.ancestorId) + 1) : transcript;
  const previousSummary = entries[0]?.type === "compaction" ? entries[0].summary : "";
  const messagesOf = (items: readonly Item[]) => items.map(({ message }) => message);
  if (goal.kind === "navigation" || goal.keepFrom === null) {
    return {
      previousSummary,
      messages: showEdits(messagesOf(itemsOf(entries, projectors))),
      retainedTail: [],
    };
  }

  const { entryId, offset } = goal.keepFrom;
  const at = indexOf(entryId);
  const rest = itemsOf(entries.slice(at), projectors);
  const before = (item: Item) => item.entryId === entryId && item.offset < offset;
  const tail = messagesOf(rest.filter((item) => !before(item)));
  return {
    previousSummary,
    messages: showEdits(messagesOf([...itemsOf(entries.slice(0, at), projectors), ...rest.filter(before)])),
    retainedTail: goal.reason === "manual" ? tail.map(withoutMedia) : tail,
  };
}

function itemsOf(entries: readonly Entry[], projectors: EntryProjectors): Item[] {
  return entries
    .flatMap((entry) =>
      entryMessages(entry, projectors).map((message, offset) => ({ entryId: entry.id, offset, message })),
    )
    .filter(({ message }) => !isFailedResponse(message));
}
