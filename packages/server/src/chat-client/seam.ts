// After a cut the server replays the answer from its start, but the AI SDK can only add to the message that it has.
// So a seam remembers what the page was given, and lets through only what is new. Stored texts come in the same order
// every time, and are skipped by count. Calls are known by id. Text that was still streaming may belong to an attempt
// that died with the server, so it is taken back with `reset-step`, and the replay gives what stands in its place.
import type { UIMessage, UIMessageChunk } from "ai";
import { isUnsentAnswer } from "../chat/answers.ts";
import { isToolPart } from "./marks.ts";

/** Joins the connections of one answer into one stream of chunks. */
export class Seam {
  /** The answer's id, once the page has the start of it. */
  answerId: string | undefined;
  /** The texts that the page has, and how many of those are in its last step. */
  #textCount = 0;
  #stepTextCount = 0;
  readonly #openTexts = new Set<string>();
  /** How each call was announced. One that has ended is never announced again. */
  readonly #calls = new Map<string, string | typeof ENDED>();
  readonly #asked = new Set<string>();
  #textsToSkip = 0;
  /** A step is begun with its first new part, so that a replay adds no empty ones. */
  #stepIsDue = false;
  #stepIsEmpty = false;
  #resetIsDue = false;

  /** @param shown The message that the stream adds to, if it does not begin one. */
  constructor(shown?: UIMessage) {
    for (const part of shown?.parts ?? []) {
      if (part.type === "text" || part.type === "reasoning") this.#textCount++;
      if (!isToolPart(part) || isUnsentAnswer(part)) continue;
      const { toolCallId, state, input, callProviderMetadata, providerExecuted } = part;
      const announced = announcement({ input, providerMetadata: callProviderMetadata, providerExecuted });
      this.#calls.set(toolCallId, state.startsWith("output-") ? ENDED : announced);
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
        if (this.answerId) return [];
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
      case "tool-input-available": {
        const known = this.#calls.get(chunk.toolCallId);
        const announced = announcement(chunk);
        if (known === ENDED || known === announced) {
          this.#stepIsDue = false;
          return [];
        }
        this.#calls.set(chunk.toolCallId, announced);
        this.#asked.delete(chunk.toolCallId);
        return this.#newPart(chunk);
      }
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
        return [...this.#reset(), chunk];
    }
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
    if (this.#stepIsDue) this.#stepTextCount = 0;
    this.#stepIsDue = this.#stepIsEmpty = false;
    return [...chunks, chunk];
  }
}

const ENDED = Symbol("ended");

function announcement(call: { input: unknown; providerMetadata?: unknown; providerExecuted?: boolean }) {
  return JSON.stringify([call.input, call.providerMetadata, call.providerExecuted === true]);
}
