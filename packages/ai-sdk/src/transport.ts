// What a provider object has no option for is done where it calls `fetch`. That is the global one, or its own, which the
// SDK's providers keep in `config`. Middleware hides that, and then the SDK's raw chunks stand in for the wire.
import type { ModelRequest } from "@keelson/core";
import { attempt, emptyMessage, type Source, unobserved, watchFetch } from "@keelson/providers";
import { LoadAPIKeyError } from "ai";
import type { CallOptions, SdkModel, Started } from "./sdk-types.ts";

/** The models of which a request has passed through Keelson's wrapper. */
const watched = new WeakSet<SdkModel>();

/** Has the requests of a model with a `fetch` of its own watched as those through the global one are. */
export function watchOwnFetch(model: object): void {
  watchFetch(Object((model as { config?: unknown }).config));
}

/** Starts a call, with its body as `onPayload` leaves it, and waits no longer than `timeoutMs` for the response. */
export function transport(
  sdk: SdkModel,
  { onPayload, signal, options: { timeoutMs } }: ModelRequest,
  options: () => CallOptions,
): Pick<Source<Promise<Started>>, "start" | "around"> {
  let untilSent: Deadline;
  return {
    async start() {
      untilSent = deadline(timeoutMs, signal);
      try {
        const includeRawChunks = !watched.has(sdk);
        return await sdk.doStream({ ...options(), abortSignal: untilSent.signal, includeRawChunks });
      } finally {
        untilSent.cancel();
      }
    },
    around: (send) => async (input, init) => {
      watched.add(sdk);
      // From here the wait can be timed exactly: without the hook, and up to the headers.
      untilSent.cancel();
      let body = init?.body;
      // A request for a token may come first, and is a form.
      if (onPayload && typeof body === "string" && body.startsWith("{")) {
        const payload = JSON.parse(body);
        body = JSON.stringify(await unobserved(() => onPayload(payload)));
      }
      const { signal, cancel } = deadline(timeoutMs, init?.signal ?? undefined);
      try {
        return await send(input, { ...init, body, signal });
      } finally {
        cancel();
      }
    },
  };
}

type Deadline = { readonly signal: AbortSignal | undefined; cancel(): void };

/** A signal that fires with `given`, or after `ms` unless it is cancelled. */
function deadline(ms: number | undefined, given: AbortSignal | undefined): Deadline {
  if (!ms) return { signal: given, cancel() {} };
  const late = new AbortController();
  const giveUp = () => late.abort(new DOMException("The request timed out.", "AbortError"));
  const timer = setTimeout(giveUp, Math.min(ms, 2 ** 31 - 1));
  return {
    signal: given ? AbortSignal.any([given, late.signal]) : late.signal,
    cancel: () => clearTimeout(timer),
  };
}

/**
 * Whether a model's requests pass through the wrapper, and so through `onPayload`. To learn that from a real
 * request would be too late, so this starts one that holds nothing and is already aborted.
 */
export async function isWatched(sdk: SdkModel, request: ModelRequest): Promise<boolean> {
  if (watched.has(sdk)) return true;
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
      watched.add(sdk);
      throw abortSignal.reason;
    },
  });
  // With no key the real request goes nowhere either, and its error says more.
  return watched.has(sdk) || lacksKey;
}
