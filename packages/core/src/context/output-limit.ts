import type { ModelCall, ModelRequest } from "../models.ts";
import type { InputSize } from "./meter.ts";

/** Half of it is the smallest budget for thinking. With less room than this, a compaction is better than an answer. */
const MIN_OUTPUT_TOKENS = 2048;

/** What pi-ai asks for if it is given no limit. Naming a higher one would raise the limit, not cut it. */
const USUAL_OUTPUT_TOKENS = 32_000;

/**
 * The call with its output limit cut to what the window has left, since many servers count the two together. The
 * model's own limit is cut too, because ports add a budget for thinking up to that.
 */
export function fitOutput(
  { model, options }: Omit<ModelCall, "signal">,
  { tokens, estimated }: InputSize,
): Pick<ModelRequest, "model" | "options"> {
  // No limit helps an input that is over the window. If the estimate is wrong, the least one would only do harm.
  const left = tokens < model.contextWindow ? model.contextWindow - tokens : model.contextWindow / 4;
  const margin = Math.min(estimated / 4 + model.contextWindow / 100, left / 2);
  const room = Math.floor(Math.max(left - margin, Math.min(MIN_OUTPUT_TOKENS, model.contextWindow / 8), 1));
  if (!(room < Math.max(model.maxTokens, options.maxTokens ?? 0))) return { model, options };
  const isCut = room < (options.maxTokens ?? USUAL_OUTPUT_TOKENS);
  return {
    model: Object.freeze({ ...model, maxTokens: Math.min(model.maxTokens, room) }),
    options: isCut ? Object.freeze({ ...options, maxTokens: room }) : options,
  };
}
