// What a provider object has no option for is done where it calls `fetch`.
import type { ModelRequest } from "@keelson/core";
import { attempt, CREDENTIAL_HEADER, emptyMessage, type Source } from "@keelson/providers";
import { LoadAPIKeyError } from "ai";
import type { SdkModel } from "./sdk-types.ts";

const knownToUseIt = new WeakSet<SdkModel>();

/** Sends what `onPayload` makes of the body, and waits no longer than `timeoutMs` for the response's headers. */
export function aroundFetch({ onPayload, options: { timeoutMs } }: ModelRequest): Source<unknown>["around"] {
  return (send) => async (input, init) => {
    let body = init?.body;
    // A request for a token may come first, and is a form.
    if (onPayload && typeof body === "string" && body.startsWith("{"))
      body = JSON.stringify(await onPayload(JSON.parse(body)));
    if (!timeoutMs) return send(input, { ...init, body });
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(), Math.min(timeoutMs, 2 ** 31 - 1));
    const signal = init?.signal ? AbortSignal.any([init.signal, late.signal]) : late.signal;
    return send(input, { ...init, body, signal }).finally(() => clearTimeout(timer));
  };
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

/**
 * The keys that an error may echo. The wire shows them only if the global `fetch` is used, so this takes those of the
 * environment, and those of the settings that the SDK's own providers keep on a model that is not wrapped.
 */
export async function possibleKeys(sdk: SdkModel): Promise<string[]> {
  const { config } = sdk as { config?: { headers?: object | (() => object | Promise<object>) } };
  const readHeaders = async () =>
    typeof config?.headers === "function" ? config.headers() : config?.headers;
  // It throws if there is no key.
  const headers = await readHeaders().catch(() => undefined);
  return [
    ...Object.entries({ ...headers }).filter(([name]) => CREDENTIAL_HEADER.test(name)),
    ...Object.entries(process.env).filter(([name]) => /_(?:KEY|TOKEN)$/.test(name)),
  ].flatMap(([, value]) => (typeof value === "string" ? [value] : []));
}
