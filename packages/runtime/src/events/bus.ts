import type { HarnessEvent } from "@keelson/core";
import { type Context, errorMessage, frozen } from "@keelson/session";
import { callWithin } from "./callback-scope.ts";
import { checkCallback, checkEventType } from "./check-listener.ts";

/** The event with this `type`, or any event for `"*"`. */
export type EventOf<Type extends HarnessEvent["type"] | "*"> = Type extends "*"
  ? HarnessEvent
  : HarnessEvent & { readonly type: Type };

/** Direct listeners. The harness waits for them, so they hold it back; `watch` does not. */
export interface Events {
  /** Listens to one type of event, or to all with `"*"`. Returns a function that stops it. */
  on<Type extends HarnessEvent["type"] | "*">(
    type: Type,
    listener: (event: EventOf<Type>, context: Context) => unknown,
  ): () => void;
}

/** Takes events synchronously, and never holds the bus up. */
export interface EventSink {
  push(event: HarnessEvent, context: Context): void;
  /** Events alone can no longer bring its snapshot up to date. */
  resync(context: Context): void;
}

interface Listener {
  readonly type: string;
  call(event: HarnessEvent, context: Context): unknown;
}

interface Batch {
  readonly events: readonly HarnessEvent[];
  readonly listeners: readonly Listener[];
  readonly context: Context;
  readonly done: (after?: Promise<void>) => void;
}

/** Delivers a harness's events in one order, each batch to the recipients that it had when it was emitted. */
export class EventBus {
  /** The watchers of each lane, and under `undefined` those of the whole session. */
  readonly #sinks = new Map<string | undefined, Set<EventSink>>();
  #listeners: readonly Listener[] = [];
  #types = new Set<string>();
  #queued: Batch[] = [];
  #delivering: Batch[] | undefined;
  #tail: Promise<void> | undefined;
  #closed = false;

  /** Whether an event of this type may reach anyone. One that would not is not worth building. */
  isHeard(type: string): boolean {
    return !this.#closed && (this.#sinks.size > 0 || this.#isListenedTo(type));
  }

  #isListenedTo(type: string): boolean {
    return this.#types.has(type) || this.#types.has("*");
  }

  #setListeners(listeners: readonly Listener[]): void {
    this.#listeners = listeners;
    this.#types = new Set(listeners.map(({ type }) => type));
  }

  /** Whether a direct listener would hear one of these events. */
  hasListener(events: readonly { readonly type: string }[]): boolean {
    return this.#types.size > 0 && events.some(({ type }) => this.#isListenedTo(type));
  }

  listen(type: string, call: Listener["call"]): () => void {
    const listener = { type: checkEventType(type), call: checkCallback(call) };
    this.#setListeners([...this.#listeners, listener]);
    return () => {
      this.#setListeners(this.#listeners.filter((other) => other !== listener));
    };
  }

  attach(lane: string | undefined, sink: EventSink): () => void {
    const sinks = this.#sinks.get(lane) ?? new Set();
    this.#sinks.set(lane, sinks.add(sink));
    return () => {
      if (sinks.delete(sink) && sinks.size === 0) this.#sinks.delete(lane);
    };
  }

  /** Binds the recipients now. The promise, if there is one, says that the direct listeners are done. */
  emitBatch(batch: readonly HarnessEvent[], context: Context): Promise<void> | undefined {
    const listeners = this.#listeners;
    if (this.#closed || batch.length === 0) return undefined;
    const events = batch.map(frozen);
    for (const event of events) {
      if (event.lane === undefined) {
        for (const lane of this.#sinks.keys()) this.#offer(lane, event, context);
      } else {
        this.#offer(event.lane, event, context);
        this.#offer(undefined, event, context);
      }
    }
    if (!this.hasListener(events)) return undefined;
    this.#tail = new Promise((done) => {
      this.#queued.push({ events, listeners, context, done });
      if (this.#delivering) return;
      this.#delivering = [];
      queueMicrotask(() => void this.#deliver());
    });
    return this.#tail;
  }

  /** Has the watchers of a lane, and of the session, take a fresh snapshot. */
  resync(lane: string, context: Context): void {
    for (const key of [lane, undefined]) for (const sink of this.#sinks.get(key) ?? []) sink.resync(context);
  }

  /** Says when the direct listeners are done with all that was emitted so far. */
  idle(): Promise<void> | undefined {
    return this.#tail;
  }

  /** Tells listeners that a handler threw, unless that was in hearing of such an error. */
  reportFailure(handler: string, error: unknown, where: { lane?: string; runId?: string }, context: Context) {
    if (handler === "handler_error") return undefined;
    const { lane, runId } = where;
    return this.emitBatch(
      [{ type: "handler_error", lane, runId, handler, error: errorMessage(error) }],
      context,
    );
  }

  /** Takes no more events. Those that it has are still delivered, but nobody waits for them. */
  close(): void {
    this.#closed = true;
    this.#sinks.clear();
    for (const batch of [...(this.#delivering ?? []), ...this.#queued]) batch.done();
  }

  #offer(lane: string | undefined, event: HarnessEvent, context: Context): void {
    const sinks = this.#sinks.get(lane);
    if (sinks) for (const sink of sinks) sink.push(event, context);
  }

  async #deliver(): Promise<void> {
    while (this.#queued.length > 0) {
      const batches = this.#queued;
      this.#delivering = batches;
      this.#queued = [];
      for (const { events, listeners, context, done } of batches) {
        let reported: Promise<void> | undefined;
        for (const event of events) {
          for (const listener of listeners) {
            if (!hears(listener, event)) continue;
            try {
              const result = callWithin(this, () => listener.call(event, context));
              if (result instanceof Promise) await result;
            } catch (error) {
              reported = this.reportFailure(event.type, error, event, context) ?? reported;
            }
          }
        }
        done(reported);
      }
    }
    this.#delivering = undefined;
  }
}

function hears(listener: Listener, event: { readonly type: string }): boolean {
  return listener.type === event.type || listener.type === "*";
}
