import type { HarnessEvent, LaneSnapshot, WatchEvent } from "@keelson/core";
import { type Context, InvalidInput } from "@keelson/session";
import { Backlog, type Queued } from "./backlog.ts";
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

type Listener<Snapshot> = Parameters<Watch<Snapshot>["start"]>[0];

/** Buffers a bounded number of events for one listener. */
export class Watcher<Snapshot> implements EventSink {
  readonly #bus: EventBus;
  readonly #capture: (context: Context) => Snapshot;
  readonly #backlog = new Backlog<Snapshot>();
  /** Set while the backlog stands dropped: the context of what dropped it. */
  #resync: Context | undefined;
  #listener: Listener<Snapshot> | undefined;
  #wake: (() => void) | undefined;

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
        detached(() => void this.#pump());
      },
      unsubscribe: () => {
        unsubscribed = true;
        detach();
        this.#listener = undefined;
        this.#backlog.clear();
        this.#wake?.();
      },
    };
  }

  push(event: HarnessEvent, context: Context): void {
    if (this.#resync) return;
    if (!this.#backlog.push(event, context)) this.#resync = context;
    this.#wake?.();
  }

  /** Drops the backlog. The snapshot that replaces it is taken when the listener is ready for it. */
  resync(context: Context): void {
    this.#backlog.clear();
    this.#resync = context;
    this.#wake?.();
  }

  async #pump(): Promise<void> {
    // The caller of `start` goes on before its listener runs.
    await undefined;
    while (this.#listener) {
      const item = this.#take();
      if (!item) {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
        continue;
      }
      try {
        const result = this.#listener(item.event, item.context);
        if (result !== undefined) await result;
      } catch (error) {
        void this.#bus.reportFailure(item.event.type, error, item.event, item.context);
      }
    }
  }

  #take(): Queued<Snapshot> | undefined {
    const context = this.#resync;
    if (!context) return this.#backlog.shift();
    const event = Object.freeze({ type: "resync", snapshot: this.#capture(context) } as const);
    this.#resync = undefined;
    return { event, context };
  }
}
