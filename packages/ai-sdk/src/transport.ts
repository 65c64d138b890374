// What a provider object has no option for is done where it calls `fetch`.
import type { ModelRequest } from "@keelson/core";
import { attempt, emptyMessage, type Source } from "@keelson/providers";
import { LoadAPIKeyError } from "ai";
import type { SdkModel } from "./sdk-types.ts";

/** The least budget that Anthropic takes. As much is kept for the answer. */
const LEAST_TOKENS = 1024;
const knownToUseIt = new WeakSet<SdkModel>();

/** Sends what `onPayload` makes of the body, and waits no longer than `timeoutMs` for the response's headers. */
export function aroundFetch(request: ModelRequest): Source<unknown>["around"] {
  const { model, onPayload, options } = request;
  const { timeoutMs } = options;
  return (send) => async (input, init) => {
    let body = init?.body;
    // A request for a token may come first, and is a form.
    if (
      typeof body === "string" &&
      body.startsWith("{") &&
      (onPayload || body.includes('"budget_tokens":'))
    ) {
      const payload = withinLimit(JSON.parse(body), Math.max(model.maxTokens, options.maxTokens ?? 0));
      body = JSON.stringify(onPayload ? await onPayload(payload) : payload);
    }
    if (!timeoutMs) return send(input, { ...init, body });
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(), Math.min(timeoutMs, 2 ** 31 - 1));
    const signal = init?.signal ? AbortSignal.any([init.signal, late.signal]) : late.signal;
    return send(input, { ...init, body, signal }).finally(() => clearTimeout(timer));
  };
}

/** The SDK adds Anthropic's thinking budget to the output limit, which can take a request past its window. */
function withinLimit(
  payload: { max_tokens?: number; thinking?: { budget_tokens?: number } },
  limit: number,
): object {
  const { max_tokens = 0, thinking } = payload;
  if (!thinking?.budget_tokens || max_tokens <= limit) return payload;
  const budget_tokens = Math.min(thinking.budget_tokens, limit - LEAST_TOKENS);
  const fitted = budget_tokens < LEAST_TOKENS ? { type: "disabled" } : { ...thinking, budget_tokens };
  return { ...payload, max_tokens: limit, thinking: fitted };
}

/**
 * Whether a model's requests pass through the global `fetch`, and so through `onPayload`. To learn that from a real
 * request would be too late, so this starts one that holds nothing and is already aborted.
 */
export async function usesGlobalFetch(sdk: SdkModel, request: ModelRequest): Promise<boolean> {
  if (knownToUseIt.has(sdk)) return true;
  const abortSignal = AbortSignal.abort();
  let lacksKey = false;
  await attempt(request, {
    start: async () =>
      sdk.doStream({ prompt: [{ role: "user", content: [{ type: "text", text: "." }] }], abortSignal }),
    async read(started) {
      lacksKey = await started.then(() => false, LoadAPIKeyError.isInstance);
      return { message: emptyMessage(request) };
    },
    around: () => async () => {
      knownToUseIt.add(sdk);
      throw abortSignal.reason;
    },
  });
  // With no key the real request goes nowhere either, and its error says more.
  return knownToUseIt.has(sdk) || lacksKey;
}
