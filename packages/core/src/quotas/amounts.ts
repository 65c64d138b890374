// What a request counts as, before it is sent and once it has ended. A provider stops writing when its caller is gone,
// so a request that dies is billed for what had been written by then, and seldom for its whole limit.
import { messageTokens } from "../context/size.ts";
import type { Model, ModelResponse, StreamOptions } from "../models.ts";
import { plus } from "./counter.ts";
import { type Amount, NOTHING } from "./quota.ts";

const FIRST_OUTPUT_TOKENS = 1024;

/** How fast a model is taken to think. It may show none of that, and bills all of it. */
export const THINKING_TOKENS_PER_MS = 0.1;

/** A request as it is known before it is sent. */
export interface Sized {
  readonly model: Model;
  readonly options: StreamOptions;
  readonly inputTokens: number;
  readonly thinks: boolean;
}

/** How much output a request has probably been written, so long after it was sent. */
export function writtenBy(request: Sized, seenTokens: number, elapsedMs: number): number {
  const thought = request.thinks ? elapsedMs * THINKING_TOKENS_PER_MS : 0;
  return Math.min(Math.max(seenTokens, thought), outputLimit(request));
}

/**
 * What a request counts as if nothing more is ever heard of it. That runs ahead of what has been written, and is to be
 * raised once `goodUntil` tokens have been.
 */
export function estimateOf(request: Sized, writtenTokens = 0): { amount: Amount; goodUntil: number } {
  const limit = outputLimit(request);
  const output = Math.min(writtenTokens * 1.5 + FIRST_OUTPUT_TOKENS, limit);
  return {
    amount: { ...atListPrice(request, request.inputTokens, output), requests: 1 },
    goodUntil: output < limit ? output * 0.9 : Number.POSITIVE_INFINITY,
  };
}

/** The tokens and cost that a response reports, if it reports any. */
export function reportedBy({ message: { usage } }: ModelResponse): Amount | undefined {
  const amount = { requests: 0, tokens: usage.totalTokens, costUsd: usage.cost.total };
  return amount.tokens + amount.costUsd > 0 ? amount : undefined;
}

/**
 * The tokens and cost of a request that has ended. They are undefined if it was cut off unanswered, so that the provider
 * may have it, or may be about to get it.
 */
export function spentBy(
  request: Sized,
  response: ModelResponse,
  { elapsedMs, wasAborted }: { readonly elapsedMs: number; readonly wasAborted: boolean },
): Amount | undefined {
  const { message, failure } = response;
  const reported = reportedBy(response);
  const isRefused = failure?.unreachable || (failure?.status ?? 0) >= 400;
  const isWhole = message.stopReason !== "error" && message.stopReason !== "aborted";
  if (reported && isWhole) return reported;
  if (message.content.length === 0) {
    if (isRefused) return reported ?? NOTHING;
    if (!reported)
      return wasAborted || failure?.retryable || message.stopReason === "aborted" ? undefined : NOTHING;
  }
  const written = writtenBy(request, messageTokens(message), elapsedMs);
  // A provider reports the input at the start of its stream, and the output only at the end.
  return reported
    ? plus(reported, atListPrice(request, 0, Math.max(written - message.usage.output, 0)))
    : atListPrice(request, request.inputTokens, written);
}

function outputLimit({ options, model }: Sized): number {
  return options.maxTokens ?? model.maxTokens;
}

function atListPrice({ model: { cost } }: Sized, inputTokens: number, outputTokens: number): Amount {
  // A catalogue marks a price that it does not know with a negative one.
  const usd = (tokens: number, price = 0) => (price > 0 ? (tokens * price) / 1e6 : 0);
  return {
    requests: 0,
    tokens: Math.ceil(inputTokens + outputTokens),
    costUsd: usd(inputTokens, cost?.input) + usd(outputTokens, cost?.output),
  };
}
