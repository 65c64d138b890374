// Many servers refuse a request whose input and output limit together are over the window, so the limit is cut to what
// is left. That rests on an estimate. If the cut ends an answer, the provider's own count shows whether it went too far.
import type { AssistantMessage } from "@keelson/session";
import type { Model, ModelCall, ModelRequest } from "../models.ts";
import type { InputSize } from "./meter.ts";

/** Half of it is the smallest budget for thinking. With less room than this, a compaction is better than an answer. */
const MIN_OUTPUT_TOKENS = 2048;

/** What pi-ai asks for if it is given no limit. Naming a higher one would raise the limit, not cut it. */
const USUAL_OUTPUT_TOKENS = 32_000;

/** For what providers put around messages, which no estimate sees. */
const MAX_FRAMING_TOKENS = 2000;

/** How many tokens of output the window has room for, after a margin for what is not known of the input. */
export function outputRoom({ contextWindow }: Model, { tokens, doubt }: InputSize): number {
  // No limit helps an input that is over the window. If the estimate is wrong, the least one would only do harm.
  const left = tokens < contextWindow ? contextWindow - tokens : contextWindow / 4;
  const margin = Math.min(doubt + Math.min(contextWindow / 100, MAX_FRAMING_TOKENS), left / 2);
  return Math.floor(Math.max(left - margin, Math.min(MIN_OUTPUT_TOKENS, contextWindow / 8), 1));
}

/** The call with no more than `room` for its output. The model's limit is cut too, as ports add thinking up to that. */
export function fitOutput(
  { model, options }: Omit<ModelCall, "signal">,
  room: number,
): Pick<ModelRequest, "model" | "options"> {
  if (!(room < Math.max(model.maxTokens, options.maxTokens ?? 0))) return { model, options };
  const isCut = room < (options.maxTokens ?? USUAL_OUTPUT_TOKENS);
  return {
    model: Object.freeze({ ...model, maxTokens: Math.min(model.maxTokens, room) }),
    options: isCut ? Object.freeze({ ...options, maxTokens: room }) : options,
  };
}

/**
 * The room that a request really had, if its answer ended for want of what the estimate had withheld.
 * @param cutTo The limit that it was cut to.
 */
export function withheldRoom(
  { stopReason, usage }: AssistantMessage,
  model: Model,
  cutTo: number,
): number | undefined {
  const tokens = usage.totalTokens - usage.output;
  if (stopReason !== "length" || tokens <= 0 || usage.output < 0.9 * cutTo) return undefined;
  const room = outputRoom(model, { tokens, doubt: 0 });
  // The answer is billed again, so a few more tokens are not worth it.
  return room > 1.1 * cutTo ? room : undefined;
}
