// The libraries hide the HTTP response: its status, its Retry-After and whether its body ever said it was finished.
// Not all take a `fetch` either, so the global one gets a wrapper, which passes every call but ours straight on.
import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import type { ClientRequest } from "node:http";
import { noteEvents } from "./events.ts";
import { repairRequest } from "./repair-request.ts";
import { chatRepair } from "./repair-stream.ts";
import type { Call, Format, Seen } from "./seen.ts";
import { type Tap, tapped } from "./tap.ts";

/** One call's traffic. Of a request that passes through no wrapper, at most the headers are seen. */
export interface Exchange {
  readonly call: Call;
  /** Header values to take off the request. */
  readonly withheld: readonly string[];
  /** Credentials that went out, for redaction. */
  readonly secrets: string[];
  /** Whether the headers of any request were seen. If not, `secrets` may lack the key. */
  sawHeaders?: boolean;
  readonly around?: (send: typeof fetch) => typeof fetch;
  seen: Seen;
}

/** The names of the headers that may carry a credential. */
export const CREDENTIAL_HEADER = /auth|key|token/i;

const MAX_ERROR_BODY_CHARS = 16_384;

/** The call that this code runs for. `passed` is set below the wrapper that has taken its request. */
const current = new AsyncLocalStorage<{ exchange: Exchange; passed?: true } | undefined>();
const wrappers = new WeakSet<typeof fetch>();
let isListening = false;

/** Runs `start`, and records in `exchange` the request that it goes on to make. */
export function observing<T>(exchange: Exchange, start: () => T): T {
  // Checked each time, since tracing libraries and tests replace `fetch` too.
  watchFetch(globalThis);
  if (!isListening) listenForCredentials();
  return current.run({ exchange }, start);
}

/** Puts the wrapper around the `fetch` of this object, if it has one and lacks the wrapper. */
export function watchFetch(holder: { fetch?: typeof fetch }): void {
  const inner = holder.fetch;
  if (typeof inner !== "function" || wrappers.has(inner)) return;
  const wrapper: typeof fetch = (...args) => {
    const { exchange, passed } = current.getStore() ?? {};
    if (!exchange || passed) return inner(...args);
    return current.run(
      { exchange, passed: true },
      observe,
      exchange,
      exchange.around?.(inner) ?? inner,
      ...args,
    );
  };
  wrappers.add(Object.assign(wrapper, inner));
  Reflect.set(holder, "fetch", wrapper);
}

/** Runs the application's code from inside a call, so that its own requests are left alone. */
export function unobserved<T>(run: () => T): T {
  return current.run(undefined, run);
}

/** A `fetch` may be out of reach, or add a key by itself. Any copy of undici, and `node:http`, announce what they send. */
function listenForCredentials(): void {
  isListening = true;
  subscribe("undici:request:create", (event) => {
    const exchange = current.getStore()?.exchange;
    if (!exchange) return;
    // Names and values by turns. Before undici 6 they were one string.
    const { headers } = (event as { request: { headers: unknown } }).request;
    if (!Array.isArray(headers)) return;
    noteCredentials(
      exchange,
      headers.flatMap((name, at) => (at % 2 === 0 ? [[String(name), headers[at + 1]] as const] : [])),
    );
  });
  subscribe("http.client.request.start", (event) => {
    const exchange = current.getStore()?.exchange;
    if (exchange)
      noteCredentials(exchange, Object.entries((event as { request: ClientRequest }).request.getHeaders()));
  });
}

function noteCredentials(exchange: Exchange, headers: Iterable<readonly [string, unknown]>): void {
  exchange.sawHeaders = true;
  for (const [name, value] of headers) if (CREDENTIAL_HEADER.test(name)) exchange.secrets.push(String(value));
}

async function observe(
  exchange: Exchange,
  inner: typeof fetch,
  ...[input, init]: Parameters<typeof fetch>
): Promise<Response> {
  const { call } = exchange;
  const headers = new Headers(init?.headers ?? (input instanceof Request ? input.headers : undefined));
  const withheld = [...headers].filter(([, value]) =>
    exchange.withheld.includes(value.replace(/^Bearer /, "")),
  );
  for (const [name] of withheld) headers.delete(name);
  noteCredentials(exchange, headers);
  const url = input instanceof Request ? input.url : String(input);
  const format = formatOf(url, headers);
  const text = typeof init?.body === "string" ? init.body : "";
  const seen: Seen = { format };
  // A token refresh may come first, and middleware may ask or log at any time. The model's request is the last stream.
  if (!exchange.seen.format || (format && (url.includes(":stream") || text.includes('"stream":true'))))
    exchange.seen = seen;
  const body = format && repairRequest(format, text, call);
  let response: Response;
  try {
    // The headers keep their form if they can, since an application's `fetch` may spread them.
    response = await inner(input, {
      ...init,
      ...(withheld.length > 0 && { headers }),
      ...(body && { body }),
    });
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
  const readEvents = (lines: string): string => {
    noteEvents(seen, lines);
    return repair?.(lines) ?? lines;
  };
  const readError = (lines: string): string => {
    seen.errorBody = ((seen.errorBody ?? "") + lines).slice(0, MAX_ERROR_BODY_CHARS);
    return lines;
  };
  const tap: Tap = {
    onBytes: call.onKeepAlive,
    onError(error) {
      seen.networkError = error;
    },
    // A stream in any other format may be binary, and have no lines to wait for.
    inspect: response.ok ? format && readEvents : readError,
  };
  return new Response(tapped(response.body, tap), response);
}

function formatOf(url: string, headers: Headers): Format | undefined {
  const path = url.split("?", 1)[0] ?? "";
  if (path.endsWith("/chat/completions")) return "chat";
  if (path.endsWith("/responses")) return "responses";
  if (/:(?:streamG|g)enerateContent$/.test(path)) return "gemini";
  // Other protocols have a path of this name too.
  if (path.endsWith("/messages") && headers.has("anthropic-version")) return "anthropic";
  return path.endsWith(":streamRawPredict") && path.includes("/anthropic/") ? "anthropic" : undefined;
}
