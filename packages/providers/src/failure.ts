import type { ModelFailure } from "@keelson/core";
import type { AssistantMessage } from "@keelson/session";
import type { Exchange } from "./exchange.ts";
import { saysOutOfQuota, saysOverflow } from "./wordings.ts";

/** A failure and its text, which is not yet redacted. */
export interface Diagnosis {
  readonly text: string;
  readonly failure: ModelFailure;
}

const BAD_IMAGE =
  /could not process image|(?:invalid|unsupported)[ _]image|image(?:_parse_error| exceeds| does not match| cannot be empty)/i;
const TRANSIENT =
  /overloaded|throttl|rate.?limit|too many requests|unavailable|(?:internal|server)[_ ]?(?:server )?error|timed? ?out|network|connection|socket|stream (?:ended|closed|error)|ECONN|ENOTFOUND|EAI_AGAIN|EPIPE/i;
// An outage has no status if it comes as an event of a stream, or through a client that does not use `fetch`.
const STATUS_WORDS = [
  [/throttl|rate.?limit|too many requests/i, 429],
  [/overloaded|unavailable/i, 503],
  [/internal[_ ]?server|server had an error/i, 500],
] as const;
const NO_CONNECTION = /ECONN|ENOTFOUND|EAI_AGAIN/;
// The provider had these requests, and may bill them.
const SLOW_TO_ANSWER = ["timed out", "UND_ERR_HEADERS_TIMEOUT"];
const PERMANENT =
  /invalid_(?:request|prompt)|authentication|permission|not_found|billing|content.?(?:filter|policy)/i;
const TRANSIENT_FINISH = /^(?:error|network_error|insufficient_system_resource|MALFORMED_FUNCTION_CALL)$/;
const NORMAL_FINISH = /^(?:stop|end|end_turn|length|max_tokens|tool_calls|tool_use|completed)$/i;

/** Why this response is a failure, or `undefined` if it is none. The HTTP status decides before any text does. */
export function diagnose(message: AssistantMessage, exchange: Exchange): Diagnosis | undefined {
  if (message.stopReason === "deferred") return undefined;
  if (message.stopReason !== "error" && message.stopReason !== "aborted") {
    return diagnoseAnswer(message, exchange);
  }
  const reported = message.errorMessage ?? "The request failed.";
  const status = exchange.status ?? (Number(/^([45]\d\d)\b/.exec(reported)?.[1]) || undefined);
  if (status !== undefined && status >= 300) return diagnoseStatus(status, reported, message, exchange);
  if (exchange.networkError) {
    const cause = rootCause(exchange.networkError);
    const text = `The connection to the provider failed (${cause}).`;
    return status === undefined && !SLOW_TO_ANSWER.includes(cause) ? unreachable(text) : transient(text);
  }
  if (message.stopReason === "aborted") return transient(reported);
  if (saysOverflow(reported)) return overflow(reported);

  const reason = exchange.finishReason;
  if (reason && !NORMAL_FINISH.test(reason)) {
    const text = `The provider ended the response with the reason "${reason}".`;
    return { text, failure: { retryable: TRANSIENT_FINISH.test(reason) } };
  }
  // After a 200 the request was good, so an error is the provider's unless it says otherwise.
  const likelyPasses = status === undefined ? TRANSIENT.test(reported) : !PERMANENT.test(reported);
  if (!likelyPasses || saysOutOfQuota(reported)) return { text: reported, failure: { retryable: false } };
  if (message.content.length > 0) return transient(reported);
  if (status === undefined && NO_CONNECTION.test(reported)) return unreachable(reported);
  const standsFor = STATUS_WORDS.find(([words]) => words.test(reported))?.[1];
  return standsFor
    ? { text: reported, failure: { status: standsFor, retryable: true } }
    : transient(reported);
}

function diagnoseAnswer(
  { content, stopReason, usage }: AssistantMessage,
  exchange: Exchange,
): Diagnosis | undefined {
  const empty = content.length === 0;
  if (
    empty &&
    stopReason === "length" &&
    usage.input + usage.cacheRead >= exchange.call.model.contextWindow * 0.99
  ) {
    return overflow("The request filled the context window and left no room for an answer.");
  }
  if (exchange.finishReason) return undefined;
  if (exchange.status !== undefined && exchange.format) {
    const type = exchange.headers?.get("content-type")?.split(";")[0] ?? "an empty body";
    return transient(
      empty && type !== "text/event-stream"
        ? `The server answered with ${type}, not a model's stream. Check the model's base URL.`
        : "The stream ended before the response was finished.",
    );
  }
  return empty && usage.totalTokens === 0 ? transient("The provider sent an empty response.") : undefined;
}

function diagnoseStatus(
  status: number,
  reported: string,
  message: AssistantMessage,
  { errorBody = "", headers }: Exchange,
): Diagnosis {
  // OpenAI's SDK says "no body" of any JSON that has no `error` field.
  const text = errorBody && reported.includes("(no body)") ? `${status} ${errorBody}` : reported;
  const evidence = `${text.replace("(no body)", "")} ${errorBody}`;
  const retryable = status === 408 || status >= 500 || (status === 429 && !saysOutOfQuota(evidence));
  const tooLarge =
    status === 413 ||
    // An unreadable image would fail every later request too, and the compaction for an overflow leaves images out.
    (status === 400 && BAD_IMAGE.test(evidence)) ||
    // Cerebras says no more of an overflow than a bare 400.
    (status === 400 && !errorBody && message.provider === "cerebras") ||
    ((status === 400 || status === 422) && saysOverflow(evidence));
  const retryAfter = headers && parseRetryAfter(headers);
  return {
    text: text + adviceFor(status, message.provider),
    failure: { status, retryable, ...(tooLarge && { overflow: true }), ...(retryAfter && { retryAfter }) },
  };
}

function adviceFor(status: number, provider: string): string {
  if (status === 401 || status === 403) return ` (Check the API key for ${provider}.)`;
  const isNoModelServer = [404, 405, 501].includes(status);
  return isNoModelServer ? " (Check the model's id and base URL. An OpenAI-style one ends in /v1.)" : "";
}

function parseRetryAfter(headers: Headers): ModelFailure["retryAfter"] {
  const amount = /^\d{1,15}(?:\.\d+)?$/;
  const milliseconds = headers.get("retry-after-ms") ?? "";
  if (amount.test(milliseconds)) return { delayMs: Math.ceil(Number(milliseconds)) };
  const value = headers.get("retry-after") ?? "";
  if (amount.test(value)) return { delayMs: Math.ceil(Number(value) * 1000) };
  // An HTTP date starts with its weekday and is in GMT, even in the old form that does not say so.
  const at = /^[a-z]{3}/i.test(value) ? Date.parse(`${value.replace(/ GMT$/, "")} GMT`) : Number.NaN;
  return Number.isNaN(at) ? undefined : { at };
}

function rootCause(error: unknown): string {
  const { cause, code, message, name } = error as Error & { code?: unknown };
  if (name === "AbortError") return "timed out";
  // The code says the same as the message, without the address.
  return typeof code === "string" ? code : cause ? rootCause(cause) : message;
}

function transient(text: string): Diagnosis {
  return { text, failure: { retryable: true } };
}

function unreachable(text: string): Diagnosis {
  return { text, failure: { retryable: true, unreachable: true } };
}

function overflow(text: string): Diagnosis {
  return { text, failure: { retryable: false, overflow: true } };
}
