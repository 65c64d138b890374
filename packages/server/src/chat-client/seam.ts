// After a cut the server replays the answer from its start, but the AI SDK can only add to the message that it has.
// So a seam remembers what the page was given, and lets through only what is new. Stored texts come in the same order
// every time, and are skipped by count. Calls are known by id. Text that was still streaming may belong to an attempt
// that died with the server, so it is taken back with `reset-step`, and the replay gives what stands in its place.
import type { UIMessage, UIMessageChunk } from "ai";
import { isUnsentAnswer } from "../chat/answers.ts";
import { waitingChunk } from "../chat/protocol.ts";
import { isToolPart, waitsOf } from "./marks.ts";

const ENDED = "ended";
const ANSWERED = "answered";

/** Joins the connections of one answer into one stream of chunks. */
export class Seam {
  /** The answer's id, once the page has the start of it. */
  answerId: string | undefined;
  /** The texts that the page has, and how many of those are in its last step. */
  #textCount = 0;
  #stepTextCount = 0;
  readonly #openTexts = new Set<string>();
  /** How each call was announced. One that has ended is never announced again. */
  readonly #calls = new Map<string, string>();
  /** The calls in the page's last step. The SDK can change no other's input, and would add a second part. */
  readonly #stepCalls = new Set<string>();
  readonly #asked = new Set<string>();
  #textsToSkip = 0;
  /** A step is begun with its first new part, so that a replay adds no empty ones. */
  #stepIsDue = false;
  #stepIsEmpty = false;
  #resetIsDue = false;
  #saysWaiting: boolean;

  /** @param shown The message that the stream adds to, if it does not begin one. */
  constructor(shown?: UIMessage) {
    this.#saysWaiting = shown !== undefined && waitsOf(shown).length > 0;
    for (const part of shown?.parts ?? []) {
      if (part.type === "text" || part.type === "reasoning") this.#textCount++;
      if (part.type === "step-start") this.#stepCalls.clear();
      if (!isToolPart(part)) continue;
      const { toolCallId, state, input, callProviderMetadata, providerExecuted } = part;
      const announced = announcement({ input, providerMetadata: callProviderMetadata, providerExecuted });
      this.#calls.set(
        toolCallId,
        isUnsentAnswer(part) ? ANSWERED : state.startsWith("output-") ? ENDED : announced,
      );
      this.#stepCalls.add(toolCallId);
      if (state === "approval-requested") this.#asked.add(toolCallId);
    }
  }

  /** The chunks from now on are those of a replay. */
  rewind(): void {
    if (this.#openTexts.size > 0) this.#dropStep();
    this.#textsToSkip = this.#textCount;
  }

  /** What to give the page for a chunk of the server's. */
  pass(chunk: UIMessageChunk): UIMessageChunk[] {
    switch (chunk.type) {
      case "start":
        // If the run still waits, the replay will say so again.
        if (this.answerId) return this.#saysWaiting ? [waitingChunk([])] : [];
        this.answerId = chunk.messageId;
        return [chunk];
      case "start-step":
        this.#stepIsDue = true;
        return [];
      case "finish-step":
        return [];
      case "text-start":
      case "reasoning-start": {
        if (this.#textsToSkip > 0) {
          this.#textsToSkip--;
          this.#stepIsDue = false;
          return [];
        }
        const chunks = this.#newPart(chunk);
        this.#textCount++;
        this.#stepTextCount++;
        this.#openTexts.add(chunk.id);
        return chunks;
      }
      case "text-delta":
      case "reasoning-delta":
        return this.#openTexts.has(chunk.id) ? [chunk] : [];
      case "text-end":
      case "reasoning-end":
        if (!this.#openTexts.delete(chunk.id)) return [];
        if (!chunk.providerMetadata?.keelson?.discarded) return [chunk];
        this.#dropStep();
        return this.#reset();
      case "tool-input-available":
        return this.#announce(chunk);
      case "tool-approval-request":
        // To ask again would undo a click that the person has just made.
        if (this.#asked.has(chunk.toolCallId)) return [];
        this.#asked.add(chunk.toolCallId);
        return [chunk];
      case "tool-output-available":
      case "tool-output-error":
      case "tool-output-denied":
        this.#calls.set(chunk.toolCallId, ENDED);
        return [chunk];
      default:
        this.#saysWaiting ||= chunk.type === "data-waiting";
        return [...this.#reset(), chunk];
    }
  }

  #announce(chunk: UIMessageChunk & { readonly type: "tool-input-available" }): UIMessageChunk[] {
    const { toolCallId } = chunk;
    const known = this.#calls.get(toolCallId);
    const announced = announcement(chunk);
    if (known) this.#stepIsDue = false;
    if (known && (known === ENDED || known === announced || !this.#stepCalls.has(toolCallId))) return [];
    const chunks = this.#newPart(chunk);
    this.#calls.set(toolCallId, announced);
    this.#stepCalls.add(toolCallId);
    this.#asked.delete(toolCallId);
    return chunks;
  }

  #dropStep(): void {
    this.#textCount -= this.#stepTextCount;
    this.#stepTextCount = 0;
    this.#openTexts.clear();
    this.#stepIsEmpty = this.#resetIsDue = true;
  }

  #reset(): UIMessageChunk[] {
    const isDue = this.#resetIsDue;
    this.#resetIsDue = false;
    return isDue ? [{ type: "reset-step" }] : [];
  }

  #newPart(chunk: UIMessageChunk): UIMessageChunk[] {
    const chunks = this.#reset();
    if (this.#stepIsDue && !this.#stepIsEmpty) chunks.push({ type: "start-step" });
    if (this.#stepIsDue) {
      this.#stepTextCount = 0;
      this.#stepCalls.clear();
    }
    this.#stepIsDue = this.#stepIsEmpty = false;
    return [...chunks, chunk];
  }
}

function announcement(call: { input: unknown; providerMetadata?: unknown; providerExecuted?: boolean }) {
  return JSON.stringify([call.input, call.providerMetadata, call.providerExecuted === true]);
}
