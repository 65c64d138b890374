import type { Frame, ModelFailure, ModelRequest } from "@keelson/core";
import { emptyMessage, noteChunk, type Reading, type Seen } from "@keelson/providers";
import { type AssistantMessage, completeUsage, errorMessage, type StopReason } from "@keelson/session";
import { APICallError } from "ai";
import { mergeOptions } from "./call-options.ts";
import type { ProviderOptions, Started, StreamPart } from "./sdk-types.ts";

type Finish = Extract<StreamPart, { type: "finish" }>;

/** A block of the response, as far as it has come. The text of a call is its arguments. */
interface Block {
  readonly kind: "text" | "reasoning" | "tool";
  readonly id: string;
  readonly contentIndex: number;
  name: string;
  text: string;
  metadata?: ProviderOptions;
}

const DELTAS = { text: "text_delta", reasoning: "thinking_delta", tool: "toolcall_delta" } as const;
const STOP_REASONS: Partial<Record<Finish["finishReason"]["unified"], StopReason>> = {
  stop: "stop",
  "tool-calls": "toolUse",
  length: "length",
};

/** Reads one response from a provider object's stream, and shows it as frames. */
export class PartReader {
  /** What a failure means, if it was this reader that found the fault, and not the provider. */
  failure: ModelFailure | undefined;
  readonly #request: ModelRequest;
  readonly #onFrame: (frame: Frame) => void;
  readonly #blocks: Block[] = [];
  /** By kind and id. A provider may use an id again once its block has ended. */
  readonly #open = new Map<string, Block>();
  #responseId: string | undefined;
  #finish: Finish | undefined;
  #error: string | undefined;
  #reported: Seen = {};

  constructor(request: ModelRequest, onFrame: (frame: Frame) => void) {
    this.#request = request;
    this.#onFrame = onFrame;
  }

  /** Reads to the end. What came before an error is kept. */
  async read(started: Promise<Started>): Promise<Reading> {
    try {
      const { stream, response } = await started;
      this.#reported = { status: 200, headers: response?.headers && new Headers(response.headers) };
      for await (const part of stream) this.#take(part);
    } catch (error) {
      this.#fail(error);
    }
    const { finishReason, usage, providerMetadata } = this.#finish ?? {};
    const { total = 0, noCache, cacheRead = 0, cacheWrite = 0 } = usage?.inputTokens ?? {};
    const input = noCache ?? total - cacheRead - cacheWrite;
    const stopReason = this.#stopReason();
    const ending = finishReason?.unified === "content-filter" ? "content_filter" : finishReason?.raw;
    // The gateway states no cost for a request under a key of the user's own.
    const statedUsd = Number(providerMetadata?.gateway?.cost) || undefined;
    const cacheWrite1h = Number(Object(usage?.raw?.cache_creation).ephemeral_1h_input_tokens) || undefined;
    return {
      message: {
        ...emptyMessage(this.#request),
        content: this.#blocks.map(toContent),
        ...(this.#responseId && { responseId: this.#responseId }),
        usage: completeUsage({ input, cacheRead, cacheWrite, output: usage?.outputTokens.total }),
        stopReason,
        errorMessage: this.#error ?? "The stream ended before the response was finished.",
      },
      argumentTexts: this.#blocks.map(({ text }) => text),
      // Raw chunks in a known format have the provider's own word.
      reported: this.#reported.format
        ? this.#reported
        : { ...this.#reported, finishReason: stopReason === "error" ? ending : finishReason?.unified },
      spent: { statedUsd, cacheWrite1h },
    };
  }

  #stopReason(): StopReason {
    const reason = this.#finish?.finishReason;
    if (!reason || this.#error !== undefined) return "error";
    // A word that the SDK does not know is judged with the other sources' words.
    const known = reason.unified === "other" && reason.raw ? "stop" : STOP_REASONS[reason.unified];
    return known === "stop" && this.#blocks.some(({ kind }) => kind === "tool")
      ? "toolUse"
      : (known ?? "error");
  }

  #take(part: StreamPart): void {
    if ("providerExecuted" in part && part.providerExecuted) {
      this.#cannotKeep(`a call of ${"toolName" in part ? part.toolName : "a tool"} that the provider runs`);
    }
    switch (part.type) {
      case "text-start":
      case "text-delta":
      case "text-end":
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end": {
        const kind = part.type.startsWith("text") ? "text" : "reasoning";
        const delta = "delta" in part ? part.delta : "";
        // A block that never holds anything is not output.
        if (delta || part.providerMetadata)
          this.#grow(this.#block(kind, part.id), delta, part.providerMetadata);
        if (part.type.endsWith("end")) this.#open.delete(kind + part.id);
        break;
      }
      case "tool-input-start":
        this.#grow(this.#block("tool", part.id, part.toolName), "", part.providerMetadata);
        break;
      case "tool-input-delta":
        this.#grow(this.#block("tool", part.id), part.delta, part.providerMetadata);
        break;
      case "tool-call": {
        const block = this.#block("tool", part.toolCallId, part.toolName);
        // The SDK writes "{}" for a call with no arguments, also for one that was cut before they began.
        const input = block.text === "" && part.input === "{}" ? "" : part.input;
        this.#grow(block, block.text === "" ? input : "", part.providerMetadata);
        Object.assign(block, { name: part.toolName, text: input });
        this.#open.delete(block.kind + block.id);
        break;
      }
      case "file":
      case "reasoning-file":
        this.#cannotKeep(`a file (${part.mediaType})`);
        break;
      case "response-metadata":
        this.#responseId = part.id ?? this.#responseId;
        break;
      case "finish":
        this.#finish = part;
        break;
      case "error":
        this.#fail(part.error);
        break;
      case "raw":
        noteChunk(this.#reported, part.rawValue);
        this.#request.onKeepAlive?.();
        break;
      case "ping":
        this.#request.onKeepAlive?.();
    }
  }

  #block(kind: Block["kind"], id: string, name = ""): Block {
    const open = this.#open.get(kind + id);
    if (open) return open;
    const contentIndex = this.#blocks.length;
    const block = { kind, id, contentIndex, name, text: "" };
    this.#blocks.push(block);
    this.#open.set(kind + id, block);
    if (kind === "tool") this.#onFrame({ type: "toolcall_start", contentIndex, id, name });
    return block;
  }

  #grow(block: Block, delta: string, metadata: ProviderOptions | undefined): void {
    if (metadata) block.metadata = mergeOptions(block.metadata ?? {}, metadata);
    if (!delta) return;
    block.text += delta;
    this.#onFrame({ type: DELTAS[block.kind], contentIndex: block.contentIndex, delta });
  }

  #cannotKeep(what: string): never {
    this.failure = { retryable: false };
    throw new Error(
      `The model answered with ${what}, which a Keelson message cannot hold. Turn that off in its providerOptions, or call that model from a tool.`,
    );
  }

  #fail(error: unknown): void {
    if (this.#error !== undefined) return;
    // An error event has a type or a code, which says more than its words do.
    const { message = errorMessage(error), type, code } = Object(error) as Record<string, unknown>;
    this.#error = [type ?? code, message].filter(Boolean).join(": ");
    // The gateway wraps it in an error of its own.
    const failedCall = [error, Object(error).cause].find(APICallError.isInstance);
    if (failedCall) {
      const { statusCode: status, responseHeaders, responseBody: errorBody, cause } = failedCall;
      if (status && status >= 300) this.#error = `${status} ${message || errorBody}`;
      const networkError = status === undefined ? (cause ?? error) : undefined;
      const headers = responseHeaders && new Headers(responseHeaders);
      Object.assign(this.#reported, { status, headers, errorBody, networkError });
    }
  }
}

function toContent({ kind, id, name, text, metadata }: Block): AssistantMessage["content"][number] {
  const signature = metadata && JSON.stringify(metadata);
  if (kind === "text") return { type: "text", text, ...(signature && { textSignature: signature }) };
  if (kind === "tool")
    return { type: "toolCall", id, name, arguments: {}, ...(signature && { thoughtSignature: signature }) };
  return {
    type: "thinking",
    thinking: text,
    ...(signature && { thinkingSignature: signature }),
    ...(metadata?.anthropic?.redactedData !== undefined && { redacted: true }),
  };
}
