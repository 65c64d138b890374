// What a request counts as, before it is sent and once it has ended.
import { messageTokens } from "../context/size.ts";
import type { Model, ModelResponse, StreamOptions } from "../models.ts";
import { type Amount, NOTHING } from "./quota.ts";

/** A provider stops writing when its caller is gone, so a request that dies is seldom billed for its whole limit. */
const UNSEEN_OUTPUT_TOKENS = 1024;

/** A request as it is known before it is sent. */
export interface Sized {
  readonly model: Model;
  readonly options: StreamOptions;
  readonly inputTokens: number;
}

/** What a request counts as if nothing more is ever heard of it. */
export function estimateOf(request: Sized): Amount {
  const limit = request.options.maxTokens ?? request.model.maxTokens;
  return { ...atListPrice(request, Math.min(limit, UNSEEN_OUTPUT_TOKENS)), requests: 1 };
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
export function spentBy(request: Sized, response: ModelResponse, wasAborted: boolean): Amount | undefined {
  const { message, failure } = response;
  const reported = reportedBy(response);
  if (reported) return reported;
  if (message.content.length > 0) return atListPrice(request, messageTokens(message));
  if (failure?.unreachable || (failure?.status ?? 0) >= 400) return NOTHING;
  return wasAborted || failure?.retryable || message.stopReason === "aborted" ? undefined : NOTHING;
}

function atListPrice({ model: { cost }, inputTokens }: Sized, outputTokens: number): Amount {
  // A catalogue marks a price that it does not know with a negative one.
  const usd = (tokens: number, price = 0) => (price > 0 ? (tokens * price) / 1e6 : 0);
  return {
    requests: 0,
    tokens: Math.ceil(inputTokens + outputTokens),
    costUsd: usd(inputTokens, cost?.input) + usd(outputTokens, cost?.output),
  };
}
