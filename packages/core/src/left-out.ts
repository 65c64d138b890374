// What memory leaves in the store: a tool result's `details`, and the `data` of a custom entry that has no projector.
// The model sees neither, so leaving them out changes no request that Keelson makes by itself.
//
// Why nothing is lost: an entry is cut only after its write has been made from the whole of it, and a mark names the
// entry that has the rest. Entries are written once, and a fork keeps their ids, so the mark stays true wherever it goes.
// Why a restart changes nothing: what is cut from an entry depends only on that entry and those before it. So a lane
// that grew in memory, one that was read back, and two that share entries all hold the same.

import {
  type Entry,
  formatBytes,
  frozen,
  type JsonValue,
  jsonSize,
  type LeftOut,
  type Message,
  messageText,
} from "@keelson/session";
import type { EntryProjectors } from "./context/entry-messages.ts";
import { clipText } from "./context/size.ts";
import type { ToolCallState, ToolOutput } from "./state/tool-batch.ts";

/** Data up to this size is always held. */
const SMALL_BYTES = 1024;
/** Data over this size never is. */
const LARGE_BYTES = 256 * 1024;
/** Data between the two is held until a transcript, or a batch, has had this much of it. */
const BUDGET_BYTES = 8 * 1024 * 1024;

/** What a transcript takes in memory. */
export interface Weight {
  readonly bytes: number;
  /** What it has used of the budget for data that could be left out. */
  readonly budgeted: number;
}

/** The weight of a transcript that is in the form that memory holds. */
export function weigh(transcript: readonly Entry[], projectors: EntryProjectors): Weight {
  const budgeted = transcript.reduce((sum, entry) => sum + budgetedBytes(entry, projectors), 0);
  return { bytes: transcript.reduce((sum, entry) => sum + jsonSize(entry), 0), budgeted };
}

/** A new entry as memory holds it, and the weight of the transcript that it then ends. */
export function holdEntry(
  whole: Entry,
  before: Weight,
  projectors: EntryProjectors,
): { readonly entry: Entry; readonly weight: Weight } {
  const earlier = whole.type === "compaction" ? { bytes: 0, budgeted: 0 } : before;
  const bytes = jsonSize(whole);
  if (bytes <= SMALL_BYTES)
    return { entry: whole, weight: { bytes: earlier.bytes + bytes, budgeted: earlier.budgeted } };
  const lighter = cutEntry(whole, LARGE_BYTES, projectors);
  const budgeted = earlier.budgeted + budgetedBytes(lighter, projectors);
  const entry = budgeted > BUDGET_BYTES ? cutEntry(lighter, SMALL_BYTES, projectors) : lighter;
  return { entry, weight: { bytes: earlier.bytes + (entry === whole ? bytes : jsonSize(entry)), budgeted } };
}

/** Builds the transcript that `holdEntry` would have built, from its entries newest first. It never holds more than that. */
export class TranscriptBuilder {
  /** Newest first. */
  readonly #entries: Entry[] = [];
  readonly #projectors: EntryProjectors;
  #budgeted = 0;
  #newestUncut = 0;

  constructor(projectors: EntryProjectors) {
    this.#projectors = projectors;
  }

  /** Adds the next older entry, and gives it as it is held for now. */
  add(whole: Entry): Entry {
    const entry = cutEntry(whole, LARGE_BYTES, this.#projectors);
    this.#entries.push(entry);
    this.#budgeted += budgetedBytes(entry, this.#projectors);
    while (this.#budgeted > BUDGET_BYTES) {
      const late = this.#entries[this.#newestUncut] as Entry;
      this.#budgeted -= budgetedBytes(late, this.#projectors);
      this.#entries[this.#newestUncut++] = cutEntry(late, SMALL_BYTES, this.#projectors);
    }
    return entry;
  }

  /** Oldest first. */
  transcript(): Entry[] {
    return this.#entries.toReversed();
  }
}

/** A stored call as memory holds it. If its result was cut, that is read from the store again to be placed. */
export function holdCall<Call extends ToolCallState>(call: Call, callCount: number): Call {
  if (call.status !== "outcome_ready") return call;
  const maxBytes = Math.min(callShareBytes(callCount), LARGE_BYTES);
  const message = cutMessage(call.result.message, call.invocationId, maxBytes);
  return message === call.result.message ? call : frozen({ ...call, result: { ...call.result, message } });
}

/** A running call's update as memory holds it. A checkpoint is stored whole all the same. */
export function holdUpdate(output: ToolOutput, callCount: number): ToolOutput {
  const bytes = jsonSize(output);
  if (bytes <= callShareBytes(callCount)) return output;
  const text = `[This update of ${formatBytes(bytes)} is too large to show whole.]\n${clipText(messageText(output), SMALL_BYTES)}`;
  return frozen({ content: [{ type: "text", text }] });
}

/** What each call of a batch may hold for display, so that together they stay within the budget. */
function callShareBytes(callCount: number): number {
  return Math.max(Math.floor(BUDGET_BYTES / callCount), SMALL_BYTES);
}

function cutEntry(entry: Entry, maxBytes: number, projectors: EntryProjectors): Entry {
  if (entry.type === "message") {
    const message = cutMessage(entry.message, entry.id, maxBytes);
    return message === entry.message ? entry : frozen({ ...entry, message });
  }
  if (entry.type === "compaction") {
    const retainedTail = entry.retainedTail.map((message) => cutMessage(message, entry.id, maxBytes));
    const isSame = retainedTail.every((message, index) => message === entry.retainedTail[index]);
    return isSame ? entry : frozen({ ...entry, retainedTail });
  }
  if (entry.type !== "custom" || Object.hasOwn(projectors, entry.customType)) return entry;
  const leftOut = markIfOver(entry.data, entry.id, maxBytes);
  return leftOut ? frozen({ ...entry, data: undefined, leftOut }) : entry;
}

function cutMessage(message: Message, entryId: string, maxBytes: number): Message {
  if (message.role !== "toolResult") return message;
  const leftOut = markIfOver(message.details, entryId, maxBytes);
  return leftOut ? frozen({ ...message, details: undefined, leftOut }) : message;
}

function markIfOver(data: JsonValue | undefined, entryId: string, maxBytes: number): LeftOut | undefined {
  const bytes = data === undefined ? 0 : jsonSize(data);
  return bytes > maxBytes ? { entryId, bytes } : undefined;
}

/** It is the same before and after the entry is cut. */
function budgetedBytes(entry: Entry, projectors: EntryProjectors): number {
  const counted = (data: JsonValue | undefined, leftOut: LeftOut | undefined) => {
    const bytes = leftOut?.entryId === entry.id ? leftOut.bytes : data === undefined ? 0 : jsonSize(data);
    return bytes > SMALL_BYTES && bytes <= LARGE_BYTES ? bytes : 0;
  };
  const ofMessage = (message: Message) =>
    message.role === "toolResult" ? counted(message.details, message.leftOut) : 0;
  if (entry.type === "message") return ofMessage(entry.message);
  if (entry.type === "compaction") return entry.retainedTail.reduce((sum, kept) => sum + ofMessage(kept), 0);
  const isHidden = entry.type === "custom" && !Object.hasOwn(projectors, entry.customType);
  return isHidden ? counted(entry.data, entry.leftOut) : 0;
}
