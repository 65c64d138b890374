// The libraries hide the HTTP response: its status, its Retry-After and whether its body ever said it was finished.
// Not all take a `fetch` either, so the global one gets a wrapper, which passes every call but ours straight on.
import { AsyncLocalStorage } from "node:async_hooks";
import { noteEvents } from "./events.ts";
import { repairRequest } from "./repair-request.ts";
import { chatRepair } from "./repair-stream.ts";
import type { Call, Format, Seen } from "./seen.ts";

/** One call's traffic. Nothing is seen of a library that does not use the global `fetch`. */
export interface Exchange {
  readonly call: Call;
  /** Header values to take off the request. */
  readonly withheld: readonly string[];
  /** Credentials that went out, for redaction. */
  readonly secrets: string[];
  readonly around?: (send: typeof fetch) => typeof fetch;
  seen: Seen;
}

/** The names of the headers that may carry a credential. */
export const CREDENTIAL_HEADER = /auth|key|token/i;

const MAX_ERROR_BODY_CHARS = 16_384;

const current = new AsyncLocalStorage<Exchange | undefined>();
let installed: typeof fetch | undefined;

/** Runs `start`, and records in `exchange` the request that it goes on to make. */
export function observing<T>(exchange: Exchange, start: () => T): T {
  // Checked each time, since tracing libraries and tests replace `fetch` too.
  if (globalThis.fetch !== installed) {
    const inner = globalThis.fetch;
    installed = (...args) => {
      const ours = current.getStore();
      return ours ? unobserved(() => observe(ours, ours.around?.(inner) ?? inner, ...args)) : inner(...args);
    };
    globalThis.fetch = Object.assign(installed, inner);
  }
  return current.run(exchange, start);
}

/** Runs the application's code from inside a call, so that its own requests are left alone. */
export function unobserved<T>(run: () => T): T {
  return current.run(undefined, run);
}

async function observe(
  exchange: Exchange,
  inner: typeof fetch,
  ...[input, init]: Parameters<typeof fetch>
): Promise<Response> {
  const { call } = exchange;
  const headers = new Headers(init?.headers ?? (input instanceof Request ? input.headers : undefined));
  for (const [name, value] of [...headers]) {
    const bare = value.replace(/^Bearer /, "");
    if (exchange.withheld.includes(bare)) headers.delete(name);
    else if (CREDENTIAL_HEADER.test(name)) exchange.secrets.push(bare);
  }
  const format = formatOf(input instanceof Request ? input.url : String(input), headers);
  // A token refresh may come first. The last request is the model's.
  const seen: Seen = { format };
  exchange.seen = seen;
  const body = format && typeof init?.body === "string" && repairRequest(format, init.body, call);
  let response: Response;
  try {
    response = await inner(input, { ...init, headers, ...(body && { body }) });
  } catch (error) {
    seen.networkError = error;
    throw error;
  }
  seen.status = response.status;
  seen.headers = response.headers;
  if (!response.body) return response;

  // Mistral's own clients read its arrays of parts, and send them back.
  const readsParts = /mistral/i.test(`${call.model.api} ${headers.get("user-agent")}`);
  const repair = format === "chat" ? chatRepair(seen, readsParts) : undefined;
  const inspect = (lines: string): string => {
    if (response.ok) noteEvents(seen, lines);
    else seen.errorBody = ((seen.errorBody ?? "") + lines).slice(0, MAX_ERROR_BODY_CHARS);
    return (response.ok && repair?.(lines)) || lines;
  };
  // A stream in any other format may be binary, and have no lines to wait for.
  const inLines = format !== undefined || !response.ok;
  return new Response(tap(response.body, seen, call, inLines ? inspect : undefined), response);
}

function formatOf(url: string, headers: Headers): Format | undefined {
  const path = url.split("?", 1)[0] ?? "";
  if (path.endsWith("/chat/completions")) return "chat";
  if (path.endsWith("/responses")) return "responses";
  if (path.endsWith(":streamGenerateContent")) return "gemini";
  // Other protocols have a path of this name too.
  if (path.endsWith("/messages") && headers.has("anthropic-version")) return "anthropic";
  return path.endsWith(":streamRawPredict") && path.includes("/anthropic/") ? "anthropic" : undefined;
}

function tap(
  body: ReadableStream<Uint8Array>,
  seen: Seen,
  { onKeepAlive }: Call,
  inspect: ((lines: string) => string) | undefined,
): ReadableStream<Uint8Array> {
  const reader = body.getReader();
  const inspected = (parts: Uint8Array[]): Uint8Array => {
    const bytes = Buffer.concat(parts);
    const text = bytes.toString();
    const repaired = inspect?.(text) ?? text;
    return repaired === text ? bytes : Buffer.from(repaired);
  };
  // Only whole lines go on, so that no field is split between two looks.
  let held: Uint8Array[] = [];
  return new ReadableStream(
    {
      async pull(controller) {
        for (;;) {
          const { done, value } = await reader.read().catch((error: unknown) => {
            seen.networkError = error;
            throw error;
          });
          if (done) {
            if (held.length > 0) controller.enqueue(inspected(held));
            return controller.close();
          }
          // Only the library knows which bytes make a frame. Any at all show that the provider is there.
          onKeepAlive?.();
          if (!inspect) return controller.enqueue(value);
          const end = value.findLastIndex((byte) => byte === 10 || byte === 13) + 1;
          if (end === 0) {
            held.push(value);
            continue;
          }
          const lines = [...held, value.subarray(0, end)];
          held = end < value.length ? [value.subarray(end)] : [];
          return controller.enqueue(inspected(lines));
        }
      },
      cancel: (reason) => reader.cancel(reason),
    },
    { highWaterMark: 0 },
  );
}
