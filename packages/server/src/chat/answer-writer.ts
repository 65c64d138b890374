import type { AssistantMessage, Entry, JsonObject, RunningTool, ToolCall } from "keelson";
import {
  answerId,
  type Chunk,
  callId,
  type TextKind,
  type ToolOutcome,
  TRUNCATED,
  toolEnding,
} from "./chunks.ts";

/** The protocol cannot take text back, so the text of an attempt that failed is marked instead. */
const DISCARDED = { keelson: { discarded: true } };
/** For a page that shows such text all the same, so that it does not read as the start of the next answer. */
const BROKE_OFF = " […]\n\n";

/**
 * Writes one assistant message as chunks. It is told how things stand, not what happened, and sends the
 * difference, so it does not matter how many events a snapshot stood in for.
 */
export class AnswerWriter {
  #chunks: Chunk[] = [];
  #messageId: string;
  #started = false;
  #inStep = false;
  #textCount = 0;
  /** The text sent so far of the response in flight, by content index. */
  readonly #texts = new Map<number, { readonly id: string; readonly kind: TextKind; sent: string }>();
  /** The last response's calls that have no placed result, in the order that their results will come. */
  #calls: { readonly id: string; readonly block: ToolCall }[] = [];
  readonly #announced: Set<string>;

  /** @param known The calls that the client has parts for already. With any, its message goes on. */
  constructor(messageId: string, known: readonly string[] = []) {
    this.#messageId = messageId;
    this.#announced = new Set(known);
    if (known.length > 0) this.#start();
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
      const call = this.#calls.shift();
      if (!call) return;
      this.ended(call.id, call.block, { ...entry, message });
    }
  }

  /** Notes the calls of a response. Each is shown once it runs, ends or asks for approval. */
  expectResults(responseId: string, { content }: AssistantMessage): void {
    this.#calls = content.flatMap((block, index) =>
      block.type === "toolCall" ? { id: callId(responseId, index), block } : [],
    );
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

  /** Shows the calls that are running. One whose provider id is ambiguous waits for its result. */
  running(tools: readonly RunningTool[]): void {
    for (const { toolCallId, toolName, args } of tools) {
      const [call, twin] = this.#calls.filter(({ block }) => block.id === toolCallId);
      if (call && !twin) this.call(call.id, toolName, args);
    }
  }

  /** Shows a call, once. */
  call(toolCallId: string, toolName: string, input: JsonObject): void {
    if (this.#announced.has(toolCallId)) return;
    this.#announced.add(toolCallId);
    this.write({ type: "tool-input-available", toolCallId, toolName, input, providerExecuted: true });
  }

  /** Asks for approval. A call that has been shown is shown anew, since a second question has other arguments. */
  ask(toolCallId: string, toolName: string, input: JsonObject, approvalId: string): void {
    this.#announced.delete(toolCallId);
    this.call(toolCallId, toolName, input);
    this.write({ type: "tool-approval-request", toolCallId, approvalId });
  }

  /** Shows a call with its result. One that was edited is shown anew, so that its input is what ran. */
  ended(toolCallId: string, made: ToolCall, result: ToolOutcome & { readonly args?: JsonObject }): void {
    if (result.approval?.args) this.#announced.delete(toolCallId);
    this.call(toolCallId, made.name, result.args ?? made.arguments);
    this.outcome(toolCallId, result);
  }

  /** Ends a call that has been shown. */
  outcome(toolCallId: string, outcome: ToolOutcome): void {
    const { state, ...fields } = toolEnding(outcome);
    this.write({ type: `tool-${state}`, toolCallId, ...fields });
  }

  /** Begins a step: one response and its calls. */
  step(): void {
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
