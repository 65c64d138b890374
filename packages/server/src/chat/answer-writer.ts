import type { AssistantMessage, Entry, JsonObject, OperationSnapshot, ToolCall } from "keelson";
import type { ToolCallState } from "keelson/core";
import { answerId, type Chunk, callId, infoOf, type TextKind, TRUNCATED } from "./chunks.ts";
import { ToolParts } from "./tool-parts.ts";

/** The protocol cannot take text back, so the text of an attempt that failed is marked instead. */
const DISCARDED = { keelson: { discarded: true } };
/** For a page that shows such text all the same, so that it does not read as the start of the next answer. */
const BROKE_OFF = " […]\n\n";

/**
 * Writes one assistant message as chunks. It is told how things stand, not what happened, and sends the
 * difference, so it does not matter how many events a snapshot stood in for.
 */
export class AnswerWriter {
  readonly tools = new ToolParts((chunk) => this.write(chunk));
  #chunks: Chunk[] = [];
  #messageId: string;
  #started = false;
  #inStep = false;
  #textCount = 0;
  /** The text sent so far of the response in flight, by content index. */
  readonly #texts = new Map<number, { readonly id: string; readonly kind: TextKind; sent: string }>();
  /** The last response's calls that have no placed result, by content index. Their results come in that order. */
  #calls = new Map<number, { readonly toolCallId: string; readonly block: ToolCall }>();

  constructor(messageId: string) {
    this.#messageId = messageId;
  }

  /** The chunks written since the last call. */
  take(): Chunk[] {
    return this.#chunks.splice(0);
  }

  write(chunk: Chunk): void {
    this.#start();
    this.#chunks.push(chunk);
  }

  /** The next entry of the branch. */
  entry(entry: Entry): void {
    if (entry.type !== "message") return;
    const { message } = entry;
    if (message.role === "user") {
      if (!this.#started) this.#messageId = answerId(entry.id);
    } else if (message.role === "assistant") {
      this.#settle(message);
      this.expectResults(entry.id, message);
    } else {
      const [next] = this.#calls;
      if (!next) return;
      const [index, { toolCallId, block }] = next;
      this.#calls.delete(index);
      const input = entry.args ?? block.arguments;
      this.tools.ended({ toolCallId, toolName: block.name, input }, { ...entry, message });
    }
  }

  /** Notes the calls of a response. Each is shown once it runs, ends or asks a question. */
  expectResults(responseId: string, { content }: AssistantMessage): void {
    this.#calls = new Map();
    for (const [index, block] of content.entries())
      if (block.type === "toolCall") this.#calls.set(index, { toolCallId: callId(responseId, index), block });
  }

  /** The response in flight, as far as it has come. */
  streaming({ content }: AssistantMessage): void {
    for (const [index, block] of content.entries()) {
      const text = textOf(block);
      let part = this.#texts.get(index);
      if (text.length <= (part?.sent.length ?? 0)) continue;
      if (!part) {
        if (this.#texts.size === 0) this.step();
        part = { id: `t${this.#textCount++}`, kind: block.type === "text" ? "text" : "reasoning", sent: "" };
        this.#texts.set(index, part);
        this.write({ type: `${part.kind}-start`, id: part.id });
      }
      this.write({ type: `${part.kind}-delta`, id: part.id, delta: text.slice(part.sent.length) });
      part.sent = text;
    }
  }

  /** Shows the calls that are running. A client's tool is left out until it can be put to the page. */
  running({ runningTools, waits = [] }: OperationSnapshot): void {
    const asking = new Set(waits.map((wait) => wait.kind === "external" && wait.client && wait.invocationId));
    for (const { invocationId, contentIndex, toolName, args: input, approval } of runningTools) {
      const { toolCallId } = this.#calls.get(contentIndex) ?? {};
      if (toolCallId && !asking.has(invocationId) && !this.tools.has(toolCallId))
        this.tools.going({ toolCallId, toolName, input }, "running", infoOf(invocationId, { approval }));
    }
  }

  /** Shows a call of the last response as the store has it, if it has begun or ended. */
  progress(state: ToolCallState): void {
    const { invocationId: id, contentIndex, toolName } = state;
    const { toolCallId, block } = this.#calls.get(contentIndex) ?? {};
    if (!toolCallId || !block) return;
    if (state.status === "outcome_ready") {
      const input = state.result.args ?? block.arguments;
      this.tools.ended({ toolCallId, toolName, input }, { ...state.result, id });
    } else if (state.status === "effect_pending" || state.status === "awaiting_result") {
      this.tools.going({ toolCallId, toolName, input: state.args }, "running", infoOf(id, state));
    }
  }

  /** Begins a step: one response and its calls. */
  step(): void {
    if (this.tools.holdsStep) return;
    if (this.#inStep) this.write({ type: "finish-step" });
    this.write({ type: "start-step" });
    this.#inStep = true;
  }

  /** Ends the message. */
  end(last: Chunk): void {
    this.#endTexts();
    if (this.#inStep) this.write({ type: "finish-step" });
    this.write(last);
  }

  #start(): void {
    if (this.#started) return;
    this.#started = true;
    this.#chunks.push({ type: "start", messageId: this.#messageId });
  }

  #settle(message: AssistantMessage): void {
    const failed = message.stopReason === "error";
    const rewritten = [...this.#texts].some(
      ([index, { sent }]) => !textOf(message.content[index]).startsWith(sent),
    );
    const last = failed && [...this.#texts.values()].at(-1);
    if (last) this.write({ type: `${last.kind}-delta`, id: last.id, delta: BROKE_OFF });
    if (failed || rewritten) this.#endTexts(DISCARDED);
    if (failed) return;
    this.streaming(message);
    if (this.#texts.size === 0 && message.content.some(({ type }) => type === "toolCall")) this.step();
    this.#endTexts(message.stopReason === "length" ? TRUNCATED : undefined);
  }

  #endTexts(providerMetadata?: JsonObject): void {
    for (const { id, kind } of this.#texts.values()) {
      this.write({ type: `${kind}-end`, id, providerMetadata });
    }
    this.#texts.clear();
  }
}

function textOf(block: AssistantMessage["content"][number] | undefined): string {
  return block?.type === "text" ? block.text : block?.type === "thinking" ? block.thinking : "";
}
