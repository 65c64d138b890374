import type { Frame, ModelRequest } from "@keelson/core";
import type { Reading } from "@keelson/providers";
import type { AssistantMessage } from "@keelson/session";
import type { PiEvent, PiMessage, PiModel } from "./pi-types.ts";
import { substituteCost } from "./successor.ts";

type Block = AssistantMessage["content"][number];

const SCRATCH_FIELDS = ["partialArgs", "partialJson"] as const;
/** White space, so pi-ai does not parse it, but not JSON's, so no arguments start with it. */
const BLANK = "\f";

/** Turns pi-ai's events into frames. It never waits between two, since pi-ai's queue is quadratic in a backlog. */
export async function readEvents(
  events: AsyncIterable<object>,
  { model, options, onKeepAlive }: Pick<ModelRequest, "model" | "options" | "onKeepAlive">,
  onFrame: (frame: Frame) => void,
): Promise<Reading> {
  const argumentTexts: (string | undefined)[] = [];
  const wholeTexts: (string | undefined)[] = [];
  for await (const event of events as AsyncIterable<PiEvent>) {
    if (event.type === "text_delta" || event.type === "thinking_delta") {
      if (event.delta) onFrame({ type: event.type, contentIndex: event.contentIndex, delta: event.delta });
    } else if (event.type === "toolcall_delta" && event.delta) {
      const { type, contentIndex, delta } = event;
      argumentTexts[contentIndex] = (argumentTexts[contentIndex] ?? "") + delta;
      dropScratch(event.partial.content[contentIndex], (whole) => (wholeTexts[contentIndex] = whole));
      onFrame({ type, contentIndex, delta });
    } else if (event.type === "toolcall_start") {
      const { type, contentIndex } = event;
      const call = event.partial.content[contentIndex];
      if (call?.type === "toolCall") onFrame({ type, contentIndex, id: call.id, name: call.name });
    } else if (event.type === "done" || event.type === "error") {
      const message = event.type === "done" ? event.message : event.error;
      return {
        message: storedFields(message, model.provider),
        // A call may end with more than its deltas had.
        argumentTexts: argumentTexts.map((text = "", at) =>
          wholeTexts[at]?.startsWith(text) ? wholeTexts[at] : text,
        ),
        reported: { finishReason: message.rawStopReason },
        cost: substituteCost(model as PiModel, message.responseModel),
        spent: { cacheWrite1h: hourWrites(message, options) },
      };
    } else {
      // Over a transport other than `fetch`, these are the only sign of life.
      onKeepAlive?.();
    }
  }
  throw new Error("The stream ended without a response.");
}

/** Where Bedrock's own count is lost, each write is for as long as pi-ai asked. */
function hourWrites(
  { api, usage }: PiMessage,
  { cacheRetention }: ModelRequest["options"],
): number | undefined {
  const isLong = (cacheRetention ?? process.env.PI_CACHE_RETENTION) === "long";
  return usage.cacheWrite1h ?? (isLong && api === "bedrock-converse-stream" ? usage.cacheWrite : undefined);
}

/**
 * pi-ai parses all of a call's argument text again at each delta, which throws several times and for a large file takes
 * many seconds. Its result is not used here, so its buffer is made to stay blank.
 * @param onWhole Is given a text that replaces the buffer. The Responses format ends a call with all of its arguments.
 */
function dropScratch(block: object | undefined, onWhole: (text: string) => void): void {
  const scratch = (block ?? {}) as Partial<Record<(typeof SCRATCH_FIELDS)[number], string>>;
  for (const field of SCRATCH_FIELDS) {
    if (!scratch[field] || scratch[field] === BLANK) continue;
    Object.defineProperty(scratch, field, {
      get: () => BLANK,
      set(text?: string) {
        if (text && !text.startsWith(BLANK)) onWhole(text);
      },
    });
  }
}

/** A copy of the message with only the fields that Keelson stores. */
function storedFields(message: PiMessage, provider: string): AssistantMessage {
  const { api, model, usage, stopReason, timestamp } = message;
  return {
    role: "assistant",
    content: message.content.map(storedBlock),
    api,
    provider,
    model,
    ...present(message, "responseId"),
    ...present(message, "providerThinkingLevel"),
    usage,
    stopReason,
    ...present(message, "errorMessage"),
    ...present(message, "deferred"),
    timestamp,
  };
}

function storedBlock(block: Block): Block {
  if (block.type === "text") return { type: "text", text: block.text, ...present(block, "textSignature") };
  if (block.type === "toolCall") {
    const { type, id, name } = block;
    return {
      type,
      id,
      name,
      ...present(block, "thoughtSignature"),
      ...present(block, "namespace"),
      arguments: block.arguments,
    };
  }
  return {
    type: "thinking",
    thinking: block.thinking,
    ...present(block, "thinkingSignature"),
    ...present(block, "redacted"),
  };
}

function present<T, K extends keyof T>(record: T, key: K): Partial<Pick<T, K>> | undefined {
  return record[key] ? ({ [key]: record[key] } as Pick<T, K>) : undefined;
}
