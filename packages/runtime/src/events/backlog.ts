import type { WatchEvent } from "@keelson/core";
import type { Context } from "@keelson/session";

const MAX_EVENTS = 4096;
const MAX_CHARS = 16 * 1024 * 1024;

/** An event that waits for a watch's listener, with the context that it was emitted under. */
export interface Queued<Snapshot> {
  readonly event: WatchEvent<Snapshot>;
  readonly context: Context;
}

/** The events that a listener has yet to hear, bounded in number and in size. For code that implements `Watch`. */
export class Backlog<Snapshot> {
  #items: ((Queued<Snapshot> & { readonly chars: number }) | undefined)[] = [];
  #next = 0;
  #chars = 0;

  get length(): number {
    return this.#items.length - this.#next;
  }

  /** Adds an event. If the listener is too far behind, it drops them all and returns false. */
  push(event: WatchEvent<Snapshot>, context: Context): boolean {
    // A listener that keeps up does not pay for the weighing.
    const chars = this.length > 0 ? ownChars(event) : 0;
    this.#chars += chars;
    this.#items.push({ event, context, chars });
    const fits = this.length <= MAX_EVENTS && this.#chars <= MAX_CHARS;
    if (!fits) this.clear();
    return fits;
  }

  /** Takes the oldest event. */
  shift(): Queued<Snapshot> | undefined {
    const item = this.#items[this.#next];
    if (!item) return undefined;
    this.#items[this.#next++] = undefined;
    this.#chars -= item.chars;
    if (this.#next >= 64 && this.#next >= this.length) {
      this.#items = this.#items.slice(this.#next);
      this.#next = 0;
    }
    return item;
  }

  clear(): void {
    this.#items = [];
    this.#next = 0;
    this.#chars = 0;
  }
}

/** Roughly what an event holds that the lane does not hold anyway. */
function ownChars(event: WatchEvent<unknown>): number {
  if (event.type === "tool_update") return JSON.stringify(event.partialResult).length;
  if (event.type !== "queue_update") return 0;
  return (
    64 * [event.pendingWrites, ...Object.values(event.queues)].reduce((rows, queue) => rows + queue.length, 0)
  );
}
