import type { Context } from "keelson";
import { injectTrace } from "../trace.ts";
import { toApiError } from "./api-error.ts";
import { toSearch } from "./check-call.ts";

/** The options of `createClient`. */
export interface ClientOptions {
  /** Where the API starts, such as `http://127.0.0.1:4100/api`. */
  readonly url: string;
  readonly token?: string;
  /** In place of the global one, to add headers or credentials. */
  readonly fetch?: (url: string, init: RequestInit) => Promise<Response>;
}

/** Makes a request, a POST if it has a body, and throws `ApiError` unless it succeeds. */
export type Transport = (
  path: string,
  parts: { readonly query?: object; readonly body?: object },
  context: Context | undefined,
) => Promise<Response>;

/** A context travels as a signal and as headers, never as an argument. */
export function createTransport({ url, token, fetch: send = fetch }: ClientOptions): Transport {
  const base = url.replace(/\/$/, "");
  return async (path, { query = {}, body }, context) => {
    const search = toSearch(query);
    const headers = new Headers(injectTrace(context));
    if (body) headers.set("content-type", "application/json");
    if (token) headers.set("authorization", `Bearer ${token}`);
    const response = await send(`${base}${path}${search.size > 0 ? `?${search}` : ""}`, {
      method: body ? "POST" : "GET",
      headers,
      body: JSON.stringify(body),
      signal: context?.abortSignal,
    });
    if (response.ok) return response;
    throw await toApiError(response, base);
  };
}
