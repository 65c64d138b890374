import type { WatchEvent } from "@keelson/core";
import { type Context, jsonSize } from "@keelson/session";

const MAX_EVENTS = 4096;
const MAX_BYTES = 16 * 1024 * 1024;
const ROW_BYTES = 64;

/** An event that waits for a watch's listener, with the context that it was emitted under. */
export interface Queued<Snapshot> {
  readonly event: WatchEvent<Snapshot>;
  readonly context: Context;
}

/** The events that a listener has yet to hear, bounded in number and in size. For code that implements `Watch`. */
export class Backlog<Snapshot> {
  #items: ((Queued<Snapshot> & { readonly bytes: number }) | undefined)[] = [];
  #next = 0;
  #bytes = 0;
  /** One event alone never drops the backlog, or a large entry would cost a listener that keeps up its events. */
  #largestBytes = 0;

  get length(): number {
    return this.#items.length - this.#next;
  }

  /** Adds an event. If the listener is too far behind, it drops them all and returns false. */
  push(event: WatchEvent<Snapshot>, context: Context): boolean {
    // A listener that keeps up does not pay for the weighing.
    const bytes = this.length > 0 ? ownBytes(event) : 0;
    this.#bytes += bytes;
    this.#largestBytes = this.length > 0 ? Math.max(this.#largestBytes, bytes) : 0;
    this.#items.push({ event, context, bytes });
    const fits = this.length <= MAX_EVENTS && this.#bytes - this.#largestBytes <= MAX_BYTES;
    if (!fits) this.clear();
    return fits;
  }

  /** Takes the oldest event. */
  shift(): Queued<Snapshot> | undefined {
    const item = this.#items[this.#next];
    if (!item) return undefined;
    this.#items[this.#next++] = undefined;
    this.#bytes -= item.bytes;
    if (this.#next >= 64 && this.#next >= this.length) {
      this.#items = this.#items.slice(this.#next);
      this.#next = 0;
    }
    return item;
  }

  clear(): void {
    this.#items = [];
    this.#next = 0;
    this.#bytes = 0;
  }
}

/** Roughly what an event keeps in memory. A message that is in several events counts once, with its entry. */
function ownBytes(event: WatchEvent<unknown>): number {
  switch (event.type) {
    case "message_start":
    case "message_end":
    case "tool_end":
    case "run_end":
    case "resync":
      return 0;
    case "operation_update":
      return ROW_BYTES * (event.waits?.length ?? 0);
    case "background_update":
      return jsonSize(event.background);
    case "queue_update": {
      // Its rows are shared with the update before it, except for one that is new.
      const queues = [event.pendingWrites, ...Object.values(event.queues)];
      return queues.reduce((bytes, queue) => bytes + ROW_BYTES * queue.length + jsonSize(queue.at(-1)), 0);
    }
    default:
      return jsonSize(event);
  }
}
