import {
  type AssistantMessage,
  type Entry,
  frozen,
  type HistoryChange,
  type Message,
  type ToolCall,
  type ToolResultMessage,
} from "@keelson/session";
import type { Model } from "../models.ts";
import { changesFor } from "../refusals/changes.ts";
import { withArguments, withEditNote } from "./edits.ts";
import { type EntryProjectors, entryMessages, isFailedResponse, summaryMessage } from "./entry-messages.ts";
import { type InputSize, Meter } from "./meter.ts";
import { GO_ON, OPENING, repairPrompt, repairResult, saysSomething, userNote } from "./repairs.ts";
import { fitResults, messageTokens } from "./size.ts";
import { wellFormed } from "./well-formed.ts";

/** The tool names that every provider accepts. */
export const TOOL_NAME = /^[\w-]{1,64}$/;

/** The ids of calls that every common provider accepts, where a model's own may be anything. */
const CALL_ID = /^[\w-]{1,40}$/;

/** A call of the newest response, which may still get its result. */
interface Slot {
  readonly storedId: string;
  readonly call: ToolCall;
  readonly timestamp: number;
  result?: ToolResultMessage;
}

/**
 * Projects a transcript, entry by entry, into messages that a strict provider accepts. Each step depends only
 * on the entries before it, so the context grows at its end and is the same after a restart.
 */
export class ProviderContext {
  /** What this model's refusals have called for. They are applied after the hooks, so not to these messages. */
  readonly changes: HistoryChange[] = [];
  readonly #model: Model;
  readonly #projectors: EntryProjectors;
  readonly #messages: Message[] = [];
  readonly #callIds = new Set<string>();
  readonly #meter = new Meter();
  #slots: Slot[] = [];
  #results: ToolResultMessage[] | undefined;
  /** Responses up to this time counted content that has been redacted since. */
  #redactedAt = Number.NEGATIVE_INFINITY;

  constructor(model: Model, projectors: EntryProjectors = {}) {
    this.#model = model;
    this.#projectors = projectors;
  }

  /** Adds the next entry. A compaction can only be the first. */
  addEntry(entry: Entry): void {
    const messages = entryMessages(entry, this.#projectors);
    if (entry.type === "compaction" && entry.summary !== "") {
      this.addMessage(
        summaryMessage("The earlier part of this conversation was replaced by a summary:", entry),
      );
    }
    for (const message of messages) this.addMessage(message);
    if ("adapted" in entry) for (const change of changesFor([entry], this.#model)) this.changes.push(change);
    this.#redactedAt = Math.max(this.#redactedAt, entry.redactedAt ?? this.#redactedAt);
    if (entry.timestamp <= this.#redactedAt) return;
    // Usage in a retained tail measured the context before its compaction, so only entries report.
    const message = entry.type === "message" ? entry.message : undefined;
    // Another model has its own tokenizer, and may have been shown less.
    if (message?.role !== "assistant" || isFailedResponse(message) || !this.#isOwn(message)) return;
    if (message.usage?.totalTokens > 0) this.#meter.report(message.usage);
  }

  /** Adds the next message, mending it or leaving it out as it must. */
  addMessage(message: Message): void {
    if (message.role === "toolResult") {
      const slot = this.#slots.find(({ storedId, result }) => !result && storedId === message.toolCallId);
      if (slot) this.#addResult(slot, message);
      this.#results = undefined;
      return;
    }
    if (this.#slots.length > 0) for (const result of this.#batchResults()) this.#push(result);
    this.#slots = [];
    this.#results = undefined;
    if (message.role === "assistant") {
      // The request for this response had the note at its end, whether or not it failed.
      for (const note of this.#goOn()) this.#push(note);
      if (!isFailedResponse(message)) this.#addResponse(message);
    } else if (message.role === "user") {
      const prompt = repairPrompt(message, this.#model);
      if (prompt) this.#push(frozen(wellFormed(prompt)));
    }
  }

  /**
   * The last reported usage, plus an estimate of what came later.
   * @param preamble The estimate of the system prompt and the tools.
   */
  size(preamble = 0): InputSize {
    let pending = 0;
    for (const result of this.#batchResults()) pending += messageTokens(result);
    return this.#meter.size(preamble, pending);
  }

  /** Whether its size rests on reported usage. */
  get hasReport(): boolean {
    return this.#meter.hasReport;
  }

  /** How many tokens the model has counted for each one that was estimated. */
  get scale(): number {
    return this.#meter.scale;
  }

  /** The messages as they are now. They are copied on first use, so taking this costs the same at any length. */
  capture(): () => readonly Message[] {
    const { length } = this.#messages;
    const ending = this.#slots.length > 0 ? this.#batchResults() : this.#goOn();
    let messages: readonly Message[] | undefined;
    return () => {
      messages ??= Object.freeze(this.#messages.slice(0, length).concat(ending));
      return messages;
    };
  }

  #push(message: Message): void {
    this.#messages.push(message);
    this.#meter.add(message);
  }

  /** Providers refuse a request that ends in a response, and two responses in a row. */
  #goOn(): Message[] {
    const last = this.#messages.at(-1);
    return last?.role === "assistant" ? [frozen(userNote(GO_ON, last.timestamp))] : [];
  }

  /** Each `api` stores signatures and ids in a form of its own, so the same model through another is another. */
  #isOwn({ api, provider, model }: AssistantMessage): boolean {
    return api === this.#model.api && provider === this.#model.provider && model === this.#model.id;
  }

  #addResponse(stored: AssistantMessage): void {
    const own = this.#isOwn(stored);
    const content: AssistantMessage["content"][number][] = [];
    for (const original of stored.content) {
      const block = wellFormed(own ? original : withoutSignature(original));
      if (block.type === "toolCall" && original.type === "toolCall") {
        const call = this.#sendable(block, own);
        this.#slots.push({ storedId: original.id, call, timestamp: stored.timestamp });
        content.push(call);
      } else if (
        block.type === "thinking"
          ? block.thinking || block.thinkingSignature
          : block.type === "text" && saysSomething(block.text)
      ) {
        content.push(block);
      }
    }
    // Thinking that led to nothing, as when the output limit cut it, is refused.
    while (content.at(-1)?.type === "thinking") content.pop();
    if (content.length === 0) return;
    if (this.#messages.length === 0) this.#push(frozen(userNote(OPENING, stored.timestamp)));
    const untouched =
      content.length === stored.content.length && content.every((block, at) => block === stored.content[at]);
    this.#push(frozen(untouched ? stored : { ...stored, content }));
  }

  /** While a response has slots, it is the last message. */
  #addResult(slot: Slot, result: ToolResultMessage): void {
    slot.result = withEditNote(result);
    if (!result.editedArgs) return;
    const response = this.#messages.pop() as AssistantMessage;
    this.#messages.push(
      frozen(withArguments(response, this.#slots.indexOf(slot), wellFormed(result.editedArgs))),
    );
  }

  #sendable(call: ToolCall, own: boolean): ToolCall {
    let id = own || CALL_ID.test(call.id) ? call.id : "";
    // Short and plain, because providers cut long ids and read a meaning into some characters.
    for (let count = this.#callIds.size; id === "" || this.#callIds.has(id); count++) id = `call_k${count}`;
    this.#callIds.add(id);
    const name = TOOL_NAME.test(call.name)
      ? call.name
      : call.name.replace(/[^\w-]/g, "_").slice(0, 64) || "unnamed";
    if (id === call.id && name === call.name && call.partialArguments === undefined) return call;
    return { ...call, id, name, partialArguments: undefined };
  }

  /** Exactly one result for each call of the newest response, together within a quarter of the window. */
  #batchResults(): ToolResultMessage[] {
    this.#results ??= fitResults(
      this.#slots.map((slot) => repairResult(resultOf(slot), this.#model)),
      this.#model.contextWindow / 4 / this.scale,
    ).map(frozen);
    return this.#results;
  }
}

interface Projection {
  readonly model: Model;
  readonly projectors: EntryProjectors;
  readonly context: ProviderContext;
  count: number;
  last?: Entry;
}

/** Keeps the projection of a growing transcript, so that a turn projects only its own entries. */
export class ProjectionCache {
  /** The one that was used last comes first. A turn of a fallback needs two: its own, and that of the lane's model. */
  #held: Projection[] = [];

  /**
   * The context for `transcript` followed by `more`.
   * @throws Whatever an entry projector throws.
   */
  project(
    transcript: readonly Entry[],
    more: readonly Entry[],
    model: Model,
    projectors: EntryProjectors,
  ): ProviderContext {
    const at = (index: number) => transcript[index] ?? more[index - transcript.length];
    // An entry has one path to it, so the same entry in the same place means the same entries before it.
    const valid = this.#held.filter(
      (each) => each.projectors === projectors && at(each.count - 1) === each.last,
    );
    const held = valid.find((each) => projectsAlike(each.model, model)) ?? {
      model,
      projectors,
      context: new ProviderContext(model, projectors),
      count: 0,
    };
    this.#held = [held, ...valid.filter((each) => each !== held)].slice(0, 2);
    for (let entry = at(held.count); entry; entry = at(++held.count)) {
      held.context.addEntry(entry);
      held.last = entry;
    }
    return held.context;
  }
}

function projectsAlike(a: Model, b: Model): boolean {
  return (
    a.api === b.api &&
    a.provider === b.provider &&
    a.id === b.id &&
    a.contextWindow === b.contextWindow &&
    a.takesFiles === b.takesFiles
  );
}

/** Messages from anywhere, made into a context that a strict provider accepts. */
export function contextOf(messages: readonly Message[], model: Model): ProviderContext {
  const context = new ProviderContext(model);
  for (const message of messages) context.addMessage(message);
  return context;
}

function resultOf({ call, result, timestamp }: Slot): ToolResultMessage {
  const names = { toolCallId: call.id, toolName: call.name };
  if (!result) {
    const text = "No result was recorded for this call. It may or may not have run.";
    return { role: "toolResult", ...names, content: [{ type: "text", text }], isError: true, timestamp };
  }
  const named = result.toolCallId === call.id && result.toolName === call.name;
  return wellFormed(named ? result : { ...result, ...names });
}

/** A signature is valid only for the model that made it, and redacted thinking is nothing but one. */
export function withoutSignature(
  block: AssistantMessage["content"][number],
): AssistantMessage["content"][number] {
  if (block.type === "toolCall")
    return block.thoughtSignature ? { ...block, thoughtSignature: undefined } : block;
  if (block.type === "text") return block.textSignature ? { type: "text", text: block.text } : block;
  return { type: "thinking", thinking: block.redacted ? "" : block.thinking };
}
