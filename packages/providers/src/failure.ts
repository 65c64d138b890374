import type { ModelFailure } from "@keelson/core";
import type { AssistantMessage } from "@keelson/session";
import type { Seen } from "./seen.ts";
import { blamesTemplate, type Cause, causeIn, exceedsRateLimit, finishKind, statusIn } from "./wordings.ts";

/** A failure and its text, which is not yet redacted. */
export interface Diagnosis {
  readonly text: string;
  readonly failure: ModelFailure;
}

const FAILURES: Record<Cause, ModelFailure> = {
  overflow: { retryable: false, overflow: true },
  quota: { retryable: false, outOfQuota: true },
  filter: { retryable: false, filtered: true },
  setup: { retryable: false },
  request: { retryable: false, refused: true },
  passing: { retryable: true },
};
const UNREACHABLE: ModelFailure = { retryable: true, unreachable: true };
const NO_CONNECTION = /ECONN|ENOTFOUND|EAI_AGAIN/;
// The provider had these requests, and may bill them.
const SLOW_TO_ANSWER = ["timed out", "UND_ERR_HEADERS_TIMEOUT"];
const NORMAL_FINISH =
  /^(?:stop|end|end_turn|length|max_tokens|max_output_tokens|tool_calls|tool_use|completed|done|CONTINUATION)$/i;

/** Why this response is a failure, or `undefined` if it is none. The HTTP status decides before any text does. */
export function diagnose(
  message: AssistantMessage,
  seen: Seen,
  contextWindow: number,
): Diagnosis | undefined {
  if (message.stopReason === "deferred") return undefined;
  const hasFailed = message.stopReason === "error" || message.stopReason === "aborted";
  const reported = message.errorMessage ?? "The request failed.";
  const status = seen.status ?? (Number(/^([45]\d\d)\b/.exec(reported)?.[1]) || undefined);
  if (hasFailed && status !== undefined && status >= 300)
    return diagnoseStatus(status, reported, message, seen);
  return (
    diagnoseVerdict(message, seen, hasFailed) ??
    diagnoseBody(message, seen) ??
    (hasFailed ? diagnoseError(reported, message, seen) : diagnoseAnswer(message, seen, contextWindow))
  );
}

/** What the stream itself said of a failure. It counts whatever the library made of it. */
function diagnoseVerdict(message: AssistantMessage, seen: Seen, hasFailed: boolean): Diagnosis | undefined {
  const { blockReason, errorEvent, finishReason, format, refusal } = seen;
  if (blockReason)
    return because("filter", `The provider blocked the prompt with the reason "${blockReason}".`);
  if (refusal) return because("filter", `The model's answer was a refusal: ${refusal}`);
  const ended = `The provider ended the response with the reason "${finishReason}".`;
  const kind = finishKind(finishReason ?? "");
  if (errorEvent && kind !== "filter") {
    const text =
      (hasFailed && message.errorMessage?.includes(errorEvent.message) && message.errorMessage) ||
      errorEvent.message;
    const cause = causeIn(errorEvent.json);
    // An error that says nothing may pass, or may be the history's fault. The runtime finds out which, as for a 500.
    const status = errorEvent.status ?? (cause || hasOutput(message) ? undefined : 500);
    return status
      ? diagnoseStatus(status, text, message, { errorBody: errorEvent.json })
      : diagnoseText(text, cause ?? "passing", message);
  }
  if (kind) return { text: ended, failure: failureOf(kind, message) };
  // Compatible servers make up reasons for good answers. Gemini's are a fixed list, which pi-ai ignores after a call.
  const isOdd = finishReason && !NORMAL_FINISH.test(finishReason) && (hasFailed || format === "gemini");
  return isOdd && !seen.networkError ? { text: ended, failure: { retryable: false } } : undefined;
}

/** A wrong address may answer 200, with a page or with JSON. */
function diagnoseBody(message: AssistantMessage, seen: Seen): Diagnosis | undefined {
  if (!seen.format || !seen.headers || seen.finishReason || seen.networkError || hasOutput(message))
    return undefined;
  const type = seen.headers.get("content-type")?.split(";")[0] ?? "an empty body";
  if (type === "text/event-stream") return undefined;
  return because(
    "passing",
    `The server answered with ${type}, not a model's stream. Check the model's base URL.`,
  );
}

function diagnoseError(
  reported: string,
  message: AssistantMessage,
  { networkError, status }: Seen,
): Diagnosis {
  if (networkError) {
    const cause = rootCause(networkError);
    const text = `The connection to the provider failed (${cause}).`;
    const reached = status !== undefined || SLOW_TO_ANSWER.includes(cause);
    return { text, failure: reached ? FAILURES.passing : UNREACHABLE };
  }
  if (message.stopReason === "aborted") return because("passing", reported);
  if (status === undefined && !hasOutput(message) && NO_CONNECTION.test(reported))
    return { text: reported, failure: UNREACHABLE };
  // After a 200 with no error in it, the request was good, and so the fault is the stream's.
  return diagnoseText(reported, causeIn(reported) ?? (status === undefined ? "request" : "passing"), message);
}

function diagnoseText(text: string, cause: Cause, message: AssistantMessage): Diagnosis {
  const status = cause === "passing" && !hasOutput(message) && statusIn(text);
  return { text, failure: { ...(status && { status }), ...failureOf(cause, message) } };
}

function diagnoseAnswer(
  { content, stopReason, usage }: AssistantMessage,
  { finishReason, format }: Seen,
  contextWindow: number,
): Diagnosis | undefined {
  const empty = content.length === 0;
  if (empty && stopReason === "length" && usage.input + usage.cacheRead >= contextWindow * 0.99) {
    return because("overflow", "The request filled the context window and left no room for an answer.");
  }
  if (finishReason) return undefined;
  if (format) return because("passing", "The stream ended before the response was finished.");
  return empty && usage.totalTokens === 0
    ? because("passing", "The provider sent an empty response.")
    : undefined;
}

function diagnoseStatus(
  status: number,
  reported: string,
  message: AssistantMessage,
  { errorBody = "", headers }: Seen,
): Diagnosis {
  // OpenAI's SDK says "no body" of any JSON that has no `error` field.
  const text = errorBody && reported.includes("(no body)") ? `${status} ${errorBody}` : reported;
  const cause = causeOfStatus(status, `${text} ${errorBody}`);
  const retryAfter = (headers && parseRetryAfter(headers)) ?? parseRetryDelay(errorBody);
  return {
    text: text + (cause === "quota" || cause === "filter" ? "" : adviceFor(status, message.provider)),
    failure: { status, ...failureOf(cause, message), ...(retryAfter && { retryAfter }) },
  };
}

function causeOfStatus(status: number, text: string): Cause {
  if (status === 500 && blamesTemplate(text)) return "request";
  if (status === 408 || status >= 500) return "passing";
  if (status === 402) return "quota";
  const named = causeIn(text);
  if (status === 429) return exceedsRateLimit(text) ? "overflow" : named === "quota" ? named : "passing";
  if (status === 413 && /too large/i.test(text)) return "overflow";
  if (status < 400 || [401, 405, 407].includes(status)) return "setup";
  // Any other can be about the history: a firewall answers 403 to some words, and OpenRouter 404 to an image.
  return named && named !== "passing" ? named : "request";
}

function failureOf(cause: Cause, message: AssistantMessage): ModelFailure {
  // A provider that has begun to answer took the history, so a plainer one would not help.
  return cause === "request" && hasOutput(message) ? { retryable: false } : FAILURES[cause];
}

function hasOutput({ content }: AssistantMessage): boolean {
  return content.length > 0;
}

function because(cause: Cause, text: string): Diagnosis {
  return { text, failure: FAILURES[cause] };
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

/** Google states the wait in the error's details, in seconds. A gateway may quote them, inside a string. */
function parseRetryDelay(body: string): ModelFailure["retryAfter"] {
  const seconds = /"retryDelay\\*"\s*:\s*\\*"(\d{1,9}(?:\.\d+)?)s/.exec(body)?.[1];
  return seconds === undefined ? undefined : { delayMs: Math.ceil(Number(seconds) * 1000) };
}
