import type { ChatRequestOptions, HttpChatTransportInitOptions, UIMessage } from "ai";
import { toApiError } from "../client/api-error.ts";
import { backOff, isRefusal, SILENCE_MS, unlessSilent } from "../client/events.ts";

/** As for the AI SDK's own transport. `headers`, `credentials` and `body` may be functions, and are read for each request. */
export type KeelsonChatTransportOptions = Pick<
  HttpChatTransportInitOptions<UIMessage>,
  "api" | "headers" | "credentials" | "body" | "fetch"
>;

/** How long a server may be out of reach before the page is told. */
const PATIENCE_MS = 60_000;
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

/** The server has been out of reach for a minute. */
export class ServerUnreachable extends Error {
  override readonly name = "ServerUnreachable";
  constructor(cause: unknown) {
    super("The server cannot be reached. Check the connection, and try again.", { cause });
  }
}

/** Counts the failures in a row of something that is tried again. */
export class Patience {
  #failureCount = 0;
  #endsAt = 0;

  succeeded(): void {
    this.#failureCount = 0;
  }

  /** Waits for the next try. @throws The error if it is a refusal, or `ServerUnreachable` after too long. */
  async failed(error: unknown): Promise<void> {
    if (isRefusal(error)) throw error;
    if (this.#failureCount === 0) this.#endsAt = Date.now() + PATIENCE_MS;
    if (Date.now() > this.#endsAt) throw new ServerUnreachable(error);
    await backOff(this.#failureCount++);
  }

  /** Tries until it works, `failed` throws, or the signal fires. */
  async retry<T>(attempt: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    while (true) {
      try {
        return await attempt();
      } catch (error) {
        signal?.throwIfAborted();
        await this.failed(error);
        signal?.throwIfAborted();
      }
    }
  }
}

async function resolve<T>(value: T | PromiseLike<T> | (() => T | PromiseLike<T>)): Promise<T> {
  return typeof value === "function" ? (value as () => T | PromiseLike<T>)() : value;
}
