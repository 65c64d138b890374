import type { Context, LaneSnapshot, WatchEvent } from "keelson";
import { applyEvent, BACKGROUND_CONTEXT } from "keelson/core";
import { extractTrace, type TraceCarrier } from "../trace.ts";
import { backOff, isRefusal, readEvents, unlessSilent } from "./events.ts";
import type { Transport } from "./transport.ts";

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
  for (let failureCount = 0; !stop?.aborted; failureCount++) {
    try {
      const connect = (abortSignal: AbortSignal) => transport(path, { query }, { ...context, abortSignal });
      for await (const message of readEvents(await unlessSilent(connect, stop), stop)) {
        if (stop?.aborted) return;
        const data = JSON.parse(message.data);
        const { trace, ...event }: WatchEvent & { trace?: TraceCarrier } =
          message.event === "snapshot" ? { type: "resync", snapshot: data } : data;
        snapshot = applyEvent(snapshot as LaneSnapshot, event);
        failureCount = 0;
        yield { snapshot, event, context: extractTrace(trace) };
      }
    } catch (error) {
      if (stop?.aborted) return;
      if (isRefusal(error)) throw error;
      onDisconnect?.(error);
    }
    await backOff(failureCount);
  }
}
