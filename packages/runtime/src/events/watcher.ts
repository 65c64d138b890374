import type { HarnessEvent, LaneSnapshot, WatchEvent } from "@keelson/core";
import { type Context, InvalidInput } from "@keelson/session";
import type { EventBus, EventSink } from "./bus.ts";
import { detached } from "./callback-scope.ts";
import { checkCallback } from "./check-listener.ts";

/** A snapshot, and every event after it. */
export interface Watch<Snapshot = LaneSnapshot> {
  readonly snapshot: Snapshot;
  /** Delivers the events since the snapshot, then new ones, one at a time. A slow listener slows nothing else. */
  start(listener: (event: WatchEvent<Snapshot>, context: Context) => unknown): void;
  unsubscribe(): void;
}

/** A watcher this far behind gets a fresh snapshot in place of its backlog. */
const MAX_BACKLOG = 4096;
const MAX_BACKLOG_CHARS = 16 * 1024 * 1024;

type Listener<Snapshot> = Parameters<Watch<Snapshot>["start"]>[0];

/** Buffers a bounded number of events for one listener. */
export class Watcher<Snapshot> implements EventSink {
  readonly #bus: EventBus;
  readonly #capture: (context: Context) => Snapshot;
  #backlog: { readonly event: HarnessEvent; readonly context: Context; readonly chars: number }[] = [];
  #chars = 0;
  #next = 0;
  /** Set while the backlog stands dropped: the context of what dropped it. */
  #resync: Context | undefined;
  #listener: Listener<Snapshot> | undefined;
  #pumping = false;

  constructor(bus: EventBus, capture: (context: Context) => Snapshot) {
    this.#bus = bus;
    this.#capture = capture;
  }

  /** Takes the snapshot and subscribes in one synchronous step, so that no event falls between them. */
  open(lane: string | undefined, context: Context): Watch<Snapshot> {
    const snapshot = this.#capture(context);
    const detach = this.#bus.attach(lane, this);
    let unsubscribed = false;
    return {
      snapshot,
      start: (listener) => {
        if (this.#listener)
          throw new InvalidInput("This watch has a listener. Call watch again for another.");
        if (unsubscribed) return;
        this.#listener = checkCallback(listener);
        this.#wake();
      },
      unsubscribe: () => {
        unsubscribed = true;
        detach();
        this.#listener = undefined;
        this.#clear();
      },
    };
  }

  push(event: HarnessEvent, context: Context): void {
    if (this.#resync) return;
    const waiting = this.#backlog.length - this.#next;
    // A listener that keeps up does not pay for the weighing.
    const chars = waiting > 0 ? ownChars(event) : 0;
    this.#chars += chars;
    if (waiting >= MAX_BACKLOG || this.#chars > MAX_BACKLOG_CHARS) this.resync(context);
    else this.#backlog.push({ event, context, chars });
    this.#wake();
  }

  /** Drops the backlog. The snapshot that replaces it is taken when the listener is ready for it. */
  resync(context: Context): void {
    this.#clear();
    this.#resync = context;
    this.#wake();
  }

  #clear(): void {
    this.#backlog = [];
    this.#next = 0;
    this.#chars = 0;
  }

  #wake(): void {
    if (this.#pumping || !this.#listener) return;
    this.#pumping = true;
    detached(() => void this.#pump());
  }

  async #pump(): Promise<void> {
    // The emitter finishes publishing before any listener runs.
    await undefined;
    while (this.#listener) {
      const item = this.#take();
      if (!item) break;
      try {
        const result = this.#listener(item.event, item.context);
        if (result !== undefined) await result;
      } catch (error) {
        void this.#bus.reportFailure(item.event.type, error, item.event, item.context);
      }
    }
    this.#pumping = false;
  }

  #take(): { readonly event: WatchEvent<Snapshot>; readonly context: Context } | undefined {
    const context = this.#resync;
    if (context) {
      const event = Object.freeze({ type: "resync", snapshot: this.#capture(context) } as const);
      this.#resync = undefined;
      return { event, context };
    }
    const item = this.#backlog[this.#next++];
    this.#chars -= item?.chars ?? 0;
    // Delivered events are let go in runs, or at once if they are large.
    if (this.#next >= this.#backlog.length || this.#next >= MAX_BACKLOG || (item?.chars ?? 0) > 4096) {
      this.#backlog = this.#backlog.slice(this.#next);
      this.#next = 0;
    }
    return item;
  }
}

/** Roughly what an event holds that the lane does not hold anyway. */
function ownChars(event: HarnessEvent): number {
  if (event.type === "tool_update") return JSON.stringify(event.partialResult).length;
  if (event.type !== "queue_update") return 0;
  return (
    64 * [event.pendingWrites, ...Object.values(event.queues)].reduce((rows, queue) => rows + queue.length, 0)
  );
}
