import type { ChatRequestOptions, HttpChatTransportInitOptions, UIMessage } from "ai";
import { toApiError } from "../client/api-error.ts";
import { isRefusal, readEvents, SILENCE_MS, unlessSilent } from "../client/events.ts";

/** As for the AI SDK's own transport. `headers`, `credentials` and `body` may be functions, and are read for each request. */
export type KeelsonChatTransportOptions = Pick<
  HttpChatTransportInitOptions<UIMessage>,
  "api" | "headers" | "credentials" | "body" | "fetch"
>;

/** The slowest upload that is not taken for a dead connection. */
const SLOWEST_CHARS_PER_MS = 10;

/** One request to the chat route. It is a POST if it has a body. */
export interface RouteRequest {
  readonly path: string;
  readonly query?: Readonly<Record<string, string | undefined>>;
  readonly headers?: ChatRequestOptions["headers"];
  readonly body?: object;
  readonly signal?: AbortSignal;
}

/** Makes a request. @throws ApiError unless it succeeds. */
export async function callRoute(options: KeelsonChatTransportOptions, request: RouteRequest) {
  const { api = "/api/chat", fetch: send = fetch } = options;
  const [base = "", search] = api.split("?");
  const query = new URLSearchParams(search);
  for (const [name, value] of Object.entries(request.query ?? {})) if (value) query.set(name, value);
  const url = `${base.replace(/\/$/, "")}${request.path}${query.size > 0 ? `?${query}` : ""}`;
  const headers = new Headers(await resolve(options.headers));
  for (const [name, value] of new Headers(request.headers)) headers.set(name, value);
  const body = request.body && JSON.stringify({ ...(await resolve(options.body)), ...request.body });
  if (body) headers.set("content-type", "application/json");
  const init = {
    method: body ? "POST" : "GET",
    headers,
    body,
    credentials: await resolve(options.credentials),
  };
  const response = await unlessSilent(
    (signal) => send(url, { ...init, signal }),
    request.signal,
    SILENCE_MS + (body?.length ?? 0) / SLOWEST_CHARS_PER_MS,
  );
  if (!response.ok) throw await toApiError(response, base);
  return response;
}

/** The data of a response's events. A connection that is cut simply ends. */
export async function* readData(response: Response, signal: AbortSignal | undefined): AsyncGenerator<string> {
  try {
    for await (const { data } of readEvents(response, signal)) yield data;
  } catch (error) {
    if (isRefusal(error)) throw error;
  }
}

async function resolve<T>(value: T | PromiseLike<T> | (() => T | PromiseLike<T>)): Promise<T> {
  return typeof value === "function" ? (value as () => T | PromiseLike<T>)() : value;
}
