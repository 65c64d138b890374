// Usage and cost as the provider bills them. The libraries each miss some of it, so where the response was seen its own
// figures replace theirs, and one function prices them all.
import type { Model, ModelCost } from "@keelson/core";
import { completeUsage, type PartialUsage, type Usage } from "@keelson/session";
import { parseJson } from "./events.ts";
import type { Format, Seen } from "./seen.ts";

/** What a response used. `input` leaves out the cached tokens, and `output` includes reasoning. */
export interface Spent extends PartialUsage {
  /** The part of `cacheWrite` that is kept for an hour. */
  readonly cacheWrite1h?: number;
  /** What the response says that it cost. */
  readonly statedUsd?: number;
}

/** The usage fields of all four formats. */
interface WireUsage {
  prompt_tokens?: number;
  completion_tokens?: number;
  input_tokens?: number;
  output_tokens?: number;
  total_tokens?: number;
  prompt_tokens_details?: InputDetails;
  input_tokens_details?: InputDetails;
  completion_tokens_details?: { reasoning_tokens?: number };
  output_tokens_details?: { reasoning_tokens?: number };
  prompt_cache_hit_tokens?: number;
  cached_tokens?: number;
  cache_read_input_tokens?: number;
  cache_creation_input_tokens?: number;
  cache_creation?: { ephemeral_1h_input_tokens?: number };
  promptTokenCount?: number;
  toolUsePromptTokenCount?: number;
  cachedContentTokenCount?: number;
  candidatesTokenCount?: number;
  thoughtsTokenCount?: number;
  cost?: number | { total_cost?: number };
  cost_in_usd_ticks?: number;
  is_byok?: boolean;
  cost_details?: { upstream_inference_cost?: number };
  service_tier?: string;
}

interface InputDetails {
  cached_tokens?: number;
  cache_write_tokens?: number;
}

interface UsageEvent {
  usage?: WireUsage;
  usageMetadata?: WireUsage;
  service_tier?: string;
  message?: UsageEvent;
  response?: UsageEvent;
  choices?: UsageEvent[];
  x_groq?: UsageEvent;
}

const TICKS_PER_USD = 1e10;

/**
 * The bill for one response.
 * @param counted The library's figures, for a response whose own were not seen.
 */
export function bill(model: Model, seen: Seen, counted: Spent): Usage {
  const wire = wireUsage(seen);
  const spent = (wire && tokensOf(seen.format, wire)) ?? counted;
  const usage = completeUsage({ ...spent, cost: undefined });
  const listed = completeUsage({
    cost: model.cost && price(model.cost, usage, spent.cacheWrite1h, seen.format),
  }).cost;
  const total =
    (wire && statedUsd(wire)) ??
    counted.statedUsd ??
    (listed.total * serviceTierFactor(model, seen.format, wire?.service_tier) ||
      completeUsage(spent).cost.total);
  // A total that the provider states is shared out as the listed prices would have it.
  const share = listed.total > 0 ? total / listed.total : 0;
  const { input, output, cacheRead, cacheWrite } = listed;
  return {
    ...usage,
    cost: {
      input: input * share,
      output: output * share,
      cacheRead: cacheRead * share,
      cacheWrite: cacheWrite * share,
      total,
    },
  };
}

function price(cost: ModelCost, usage: Usage, cacheWrite1h: number | undefined, format: Format | undefined) {
  const prompt = usage.input + usage.cacheRead + usage.cacheWrite;
  const reached = cost.tiers?.filter((tier) => prompt > tier.inputTokensAbove);
  const rates = reached?.sort((a, b) => b.inputTokensAbove - a.inputTokensAbove)[0] ?? cost;
  // A write is never cheaper than plain input. Anthropic adds a quarter for five minutes, and doubles it for an hour.
  const writeRate = rates.cacheWrite || rates.input * (format === "anthropic" ? 1.25 : 1);
  const long = Math.min(cacheWrite1h ?? 0, usage.cacheWrite);
  return {
    input: (rates.input / 1e6) * usage.input,
    output: (rates.output / 1e6) * usage.output,
    cacheRead: ((rates.cacheRead ?? rates.input) / 1e6) * usage.cacheRead,
    cacheWrite: (writeRate * (usage.cacheWrite - long) + 2 * rates.input * long) / 1e6,
  };
}

/** OpenAI's response names the tier that served it, which a project's settings can choose. */
function serviceTierFactor(
  { id, provider }: Model,
  format: Format | undefined,
  tier: string | undefined,
): number {
  if (format === "anthropic" || !/^(?:openai|azure)/.test(provider)) return 1;
  if (tier === "priority" || tier === "fast") return id === "gpt-5.5" ? 2.5 : 2;
  return tier === "flex" ? 0.5 : 1;
}

/** Anthropic states the input at the start, and at the end only what has changed. */
function wireUsage({ usageEvents }: Seen): WireUsage | undefined {
  const stated = usageEvents?.map((json) => {
    const event = parseJson<UsageEvent>(json);
    const holder = [event, event?.response, event?.message, event?.choices?.[0], event?.x_groq].find(
      (part) => part?.usage ?? part?.usageMetadata,
    );
    return holder && { service_tier: holder.service_tier, ...(holder.usage ?? holder.usageMetadata) };
  });
  if (!stated?.[1]) return undefined;
  const fields = stated.flatMap((usage) => Object.entries(usage ?? {}));
  return Object.fromEntries(fields.filter(([, value]) => value != null));
}

function tokensOf(format: Format | undefined, usage: WireUsage): Spent {
  if (format === "anthropic") {
    return {
      input: usage.input_tokens,
      output: usage.output_tokens,
      cacheRead: usage.cache_read_input_tokens,
      cacheWrite: usage.cache_creation_input_tokens,
      cacheWrite1h: usage.cache_creation?.ephemeral_1h_input_tokens,
    };
  }
  if (format === "gemini") {
    const cacheRead = usage.cachedContentTokenCount ?? 0;
    return {
      input: (usage.promptTokenCount ?? 0) + (usage.toolUsePromptTokenCount ?? 0) - cacheRead,
      output: (usage.candidatesTokenCount ?? 0) + (usage.thoughtsTokenCount ?? 0),
      cacheRead,
    };
  }
  const details = usage.prompt_tokens_details ?? usage.input_tokens_details;
  const cacheRead = details?.cached_tokens ?? usage.prompt_cache_hit_tokens ?? usage.cached_tokens ?? 0;
  const cacheWrite = details?.cache_write_tokens ?? usage.cache_creation_input_tokens ?? 0;
  const prompt = usage.prompt_tokens ?? usage.input_tokens ?? 0;
  const output = usage.completion_tokens ?? usage.output_tokens ?? 0;
  const reasoning = (usage.completion_tokens_details ?? usage.output_tokens_details)?.reasoning_tokens ?? 0;
  // xAI and Gemini count reasoning in the total but not in the output. Some gateways do that with cached tokens.
  const beyond = (usage.total_tokens ?? 0) - prompt - output;
  const isReasoning = beyond > 0 && beyond !== cacheRead + cacheWrite && beyond !== cacheWrite;
  const uncounted = isReasoning ? beyond : reasoning > output ? reasoning : 0;
  return { input: prompt - cacheRead - cacheWrite, output: output + uncounted, cacheRead, cacheWrite };
}

/** What the response says that it cost, as those of OpenRouter, Perplexity and xAI do. */
function statedUsd({ cost, cost_in_usd_ticks, is_byok, cost_details }: WireUsage): number | undefined {
  const stated =
    (typeof cost === "object" ? cost.total_cost : cost) ?? Number(cost_in_usd_ticks) / TICKS_PER_USD;
  // With a key of the user's own, OpenRouter's cost is only its fee.
  const total = is_byok ? stated + (cost_details?.upstream_inference_cost ?? Number.NaN) : stated;
  return Number.isFinite(total) && total >= 0 ? total : undefined;
}
