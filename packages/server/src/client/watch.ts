import { createParser, type EventSourceMessage } from "eventsource-parser";
import type { Context, LaneSnapshot, WatchEvent } from "keelson";
import { applyEvent, BACKGROUND_CONTEXT } from "keelson/core";
import { extractTrace, type TraceCarrier } from "../trace.ts";
import { ApiError } from "./api-error.ts";
import type { Transport } from "./transport.ts";

const FIRST_RETRY_MS = 100;
const LAST_RETRY_MS = 3000;
/** Three missed heartbeats. A connection can die without either end being told. */
const SILENCE_MS = 45_000;

/** The options of `client.watch`. */
export interface WatchOptions {
  /** Defaults to `main`. */
  readonly lane?: string;
  /** Cuts the transcript of each snapshot that the server sends to this many entries. */
  readonly tail?: number;
  /** Called each time that the server cannot be reached. The next update says that it is back. */
  readonly onDisconnect?: (error: unknown) => void;
}

/** A lane after one more event. */
export interface LaneUpdate {
  readonly snapshot: LaneSnapshot;
  /** The first of each connection is a `resync`. */
  readonly event: WatchEvent;
  /** Carries the trace of the call that caused the event. */
  readonly context: Context;
}

/** Folds a lane's stream, and reconnects until the signal fires or the server refuses. */
export async function* watchLane(
  transport: Transport,
  path: string,
  { onDisconnect, ...query }: WatchOptions,
  context: Context = BACKGROUND_CONTEXT,
): AsyncGenerator<LaneUpdate, void> {
  const stop = context.abortSignal;
  let snapshot: LaneSnapshot | undefined;
  for (let retryMs = FIRST_RETRY_MS; !stop?.aborted; retryMs = Math.min(retryMs * 2, LAST_RETRY_MS)) {
    try {
      const connect = (abortSignal: AbortSignal) => transport(path, { query }, { ...context, abortSignal });
      for await (const message of readMessages(connect, stop)) {
        if (stop?.aborted) return;
        const data = JSON.parse(message.data);
        const { trace, ...event }: WatchEvent & { trace?: TraceCarrier } =
          message.event === "snapshot" ? { type: "resync", snapshot: data } : data;
        snapshot = applyEvent(snapshot as LaneSnapshot, event);
        retryMs = FIRST_RETRY_MS;
        yield { snapshot, event, context: extractTrace(trace) };
      }
    } catch (error) {
      if (stop?.aborted) return;
      if (error instanceof ApiError && error.status < 500 && error.status !== 429) throw error;
      onDisconnect?.(error);
    }
    // Jitter keeps a crowd from coming back at one instant.
    await new Promise((resolve) => setTimeout(resolve, retryMs * (0.5 + Math.random() / 2)));
  }
}

async function* readMessages(
  connect: (signal: AbortSignal) => Promise<Response>,
  stop: AbortSignal | undefined,
): AsyncGenerator<EventSourceMessage> {
  const connection = new AbortController();
  const hangUp = () => connection.abort();
  const unlessSilent = <T>(pending: Promise<T>) => {
    const timer = setTimeout(hangUp, SILENCE_MS);
    return pending.finally(() => clearTimeout(timer));
  };
  stop?.addEventListener("abort", hangUp);
  try {
    const { body, headers, status } = await unlessSilent(connect(connection.signal));
    if (!body || !headers.get("content-type")?.startsWith("text/event-stream")) {
      throw new ApiError(status, "ApiError", "The answer is not an event stream. Check the client's url.");
    }
    const messages: EventSourceMessage[] = [];
    const parser = createParser({ onEvent: (message) => messages.push(message) });
    const decoder = new TextDecoder();
    const reader = body.getReader();
    while (true) {
      const { done, value } = await unlessSilent(reader.read());
      if (done) return;
      parser.feed(decoder.decode(value, { stream: true }));
      yield* messages.splice(0);
    }
  } finally {
    stop?.removeEventListener("abort", hangUp);
    hangUp();
  }
}
