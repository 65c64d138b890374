// The libraries hide the HTTP response: its status, its Retry-After and whether its body ever said it was finished.
// Not all take a `fetch` either, so the global one gets a wrapper, which passes every call but ours straight on.
import { AsyncLocalStorage } from "node:async_hooks";
import type { ModelCall, ModelRequest } from "@keelson/core";
import { separateCalls } from "./separate-calls.ts";

/** What was seen of one call's HTTP exchange. It stays empty for a provider that does not use `fetch`. */
export interface Exchange {
  readonly call: ModelCall & Partial<ModelRequest>;
  /** Header values to take off the request. */
  readonly withheld: readonly string[];
  /** Credentials that went out, for redaction. */
  readonly secrets: string[];
  around?: (send: typeof fetch) => typeof fetch;
  /** The wire format, if the path of the request names one. */
  format?: Format;
  status?: number;
  headers?: Headers;
  /** The start of the body, if the status is an error. */
  errorBody?: string;
  /** The provider's own word for why the response ended. */
  finishReason?: string;
  /** What broke the connection. */
  networkError?: unknown;
}

/** The names of the headers that may carry a credential. */
export const CREDENTIAL_HEADER = /auth|key|token/i;

type Format = "chat" | "responses" | "anthropic" | "gemini";

const FORMATS: readonly (readonly [path: RegExp, Format])[] = [
  [/\/chat\/completions$/, "chat"],
  [/\/responses$/, "responses"],
  [/\/messages$/, "anthropic"],
  [/:streamGenerateContent$/, "gemini"],
];

// Quotes inside JSON strings are escaped, so a model cannot say this.
const FINISH =
  /"(?:finish_reason|finishReason|stop_reason)"\s*:\s*"([^"]+)"|"type"\s*:\s*"response\.(completed|done|incomplete)"/;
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
  const headers = new Headers(init?.headers ?? (input instanceof Request ? input.headers : undefined));
  for (const [name, value] of [...headers]) {
    const bare = value.replace(/^Bearer /, "");
    if (exchange.withheld.includes(bare)) headers.delete(name);
    else if (CREDENTIAL_HEADER.test(name)) exchange.secrets.push(bare);
  }
  // A token refresh may come first. The last request is the model's.
  exchange.status = exchange.headers = exchange.errorBody = exchange.networkError = undefined;
  const { pathname } = new URL(input instanceof Request ? input.url : input);
  exchange.format = FORMATS.find(([path]) => path.test(pathname))?.[1];
  let response: Response;
  try {
    response = await inner(input, { ...init, headers });
  } catch (error) {
    exchange.networkError = error;
    throw error;
  }
  exchange.status = response.status;
  exchange.headers = response.headers;
  return response.body ? new Response(tap(exchange, response.body, response.ok), response) : response;
}

function tap(exchange: Exchange, body: ReadableStream<Uint8Array>, ok: boolean): ReadableStream<Uint8Array> {
  const reader = body.getReader();
  const separate = ok && exchange.format === "chat" ? separateCalls() : undefined;
  const inspect = (parts: Uint8Array[]): Uint8Array => {
    const bytes = Buffer.concat(parts);
    const text = bytes.toString();
    if (!ok) exchange.errorBody = ((exchange.errorBody ?? "") + text).slice(0, MAX_ERROR_BODY_CHARS);
    const finish = FINISH.exec(text);
    if (finish) exchange.finishReason = finish[1] ?? finish[2];
    const separated = separate?.(text) ?? text;
    return separated === text ? bytes : Buffer.from(separated);
  };
  // Only whole lines go on, so that no field is split between two looks.
  let held: Uint8Array[] = [];
  return new ReadableStream(
    {
      async pull(controller) {
        for (;;) {
          const { done, value } = await reader.read().catch((error: unknown) => {
            exchange.networkError = error;
            throw error;
          });
          if (done) {
            if (held.length > 0) controller.enqueue(inspect(held));
            return controller.close();
          }
          exchange.call.onKeepAlive?.();
          const end = value.findLastIndex((byte) => byte === 10 || byte === 13) + 1;
          if (end === 0) {
            held.push(value);
            continue;
          }
          const lines = [...held, value.subarray(0, end)];
          held = end < value.length ? [value.subarray(end)] : [];
          return controller.enqueue(inspect(lines));
        }
      },
      cancel: (reason) => reader.cancel(reason),
    },
    { highWaterMark: 0 },
  );
}
