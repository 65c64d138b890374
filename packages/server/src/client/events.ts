// Event streams over a connection that may fail.
import { createParser, type EventSourceMessage } from "eventsource-parser";
import { ApiError } from "./api-error.ts";

const FIRST_RETRY_MS = 100;
const LAST_RETRY_MS = 3000;
/** Three missed heartbeats. A connection can die without either end being told. */
export const SILENCE_MS = 45_000;

/** Whether the server has said no, so that asking again would not help. */
export function isRefusal(error: unknown): error is ApiError {
  return error instanceof ApiError && error.status < 500 && error.status !== 429;
}

/** Waits before another try, longer with each failure. Jitter keeps a crowd from coming back at one instant. */
export function backOff(failureCount: number): Promise<void> {
  const ms = Math.min(FIRST_RETRY_MS * 2 ** failureCount, LAST_RETRY_MS);
  return new Promise((resolve) => setTimeout(resolve, ms * (0.5 + Math.random() / 2)));
}

/** Makes a request, and hangs up if `stop` fires or the server stays silent before it has answered. */
export async function unlessSilent(
  connect: (signal: AbortSignal) => Promise<Response>,
  stop: AbortSignal | undefined,
  silenceMs = SILENCE_MS,
): Promise<Response> {
  stop?.throwIfAborted();
  const connection = new AbortController();
  const hangUp = () => connection.abort(new Error("The server did not answer."));
  const timer = setTimeout(hangUp, silenceMs);
  stop?.addEventListener("abort", hangUp);
  try {
    return await connect(connection.signal);
  } finally {
    clearTimeout(timer);
    stop?.removeEventListener("abort", hangUp);
  }
}

/** A response's events, until it ends, goes silent, or `stop` fires. */
export async function* readEvents(
  { body, headers, status }: Response,
  stop: AbortSignal | undefined,
): AsyncGenerator<EventSourceMessage> {
  if (!body || !headers.get("content-type")?.startsWith("text/event-stream")) {
    throw new ApiError(status, "ApiError", "The answer is not an event stream. Check the client's url.");
  }
  const messages: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (message) => messages.push(message) });
  const decoder = new TextDecoder();
  const reader = body.getReader();
  const hangUp = () => void reader.cancel().catch(() => {});
  stop?.addEventListener("abort", hangUp);
  try {
    while (!stop?.aborted) {
      const timer = setTimeout(hangUp, SILENCE_MS);
      const { done, value } = await reader.read().finally(() => clearTimeout(timer));
      if (done) return;
      parser.feed(decoder.decode(value, { stream: true }));
      yield* messages.splice(0);
    }
  } finally {
    stop?.removeEventListener("abort", hangUp);
    hangUp();
  }
}
