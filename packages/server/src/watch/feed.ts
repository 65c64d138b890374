import { setImmediate } from "node:timers/promises";
import { applyEvent, type Context, type HostWatch, type LaneSnapshot, type WatchEvent } from "keelson";
import { cutSnapshot } from "keelson/hosting";
import { injectTrace } from "../trace.ts";
import { encodeSnapshot } from "./snapshot-message.ts";
import { encodeEvents, HEARTBEAT, HEARTBEAT_MS, sseMessage } from "./sse.ts";

/** How much of the recent stream is kept. A reader that is further behind gets a snapshot instead. */
const LOG_BYTES = 1024 * 1024;
const LOG_BATCHES = 256;
/** Readers are woken this many at a time, so that runs get their turn in between. */
const WAKE_SLICE = 16;

/**
 * One watch of a lane, shared by all its readers. An event is encoded once, and a reader is only a position in
 * the log, so one that stalls holds nothing back and piles nothing up.
 */
export class Feed {
  /** Counts the batches published. */
  position = 0;
  /** The lane as of `position`. */
  snapshot: LaneSnapshot;
  /** Counts the snapshots that have come in place of events. */
  resyncCount = 0;
  /** Set once the last batch is published. */
  ended = false;
  /** What ended it, unless its last reader did. */
  endedBy: Error | undefined;
  readonly #watch: HostWatch;
  readonly #untilBatch: () => Promise<void>;
  readonly #heartbeat: NodeJS.Timeout;
  #latest: LaneSnapshot;
  /** A reader has asked for bytes. A chat only looks at snapshots, so until then no event is encoded. */
  #isStreamed = false;
  /** The messages of the next batch, or null if a snapshot will take their place. */
  #unpublished: string[] | null = [];
  #unpublishedChars = 0;
  #scheduled = false;
  #log: Uint8Array[] = [];
  #logBytes = 0;
  #encodedSnapshot: { readonly tail: number; readonly pieces: Promise<Uint8Array[]> } | undefined;
  #waiting = new Set<() => void>();

  /** @param untilBatch Resolves when the events that have come are to be published. */
  constructor(watch: HostWatch, untilBatch: () => Promise<void>) {
    this.#watch = watch;
    this.#untilBatch = untilBatch;
    this.snapshot = this.#latest = watch.snapshot;
    this.#heartbeat = setInterval(() => void this.#wake(), HEARTBEAT_MS).unref();
    watch.start((event, context) => this.#receive(event, context));
    void watch.ended.then((reason) => {
      clearInterval(this.#heartbeat);
      this.#publish();
      this.ended = true;
      this.endedBy = reason;
      return this.#wake();
    });
  }

  /** Calls `wake` once: at the next batch, heartbeat or end. Returns a way to take that back. */
  onNext(wake: () => void): () => void {
    const waiting = this.#waiting.add(wake);
    return () => waiting.delete(wake);
  }

  /** What brings a reader from `position` to the present. A new reader has no position. */
  async bytesSince(position: number | undefined, tail: number): Promise<Uint8Array[]> {
    if (!this.#isStreamed) this.#publish();
    this.#isStreamed = true;
    const missed = position === undefined ? Number.POSITIVE_INFINITY : this.position - position;
    if (missed === 0) return [HEARTBEAT];
    if (missed > this.#log.length) return this.#snapshotBytes(tail);
    return missed === 1 ? this.#log.slice(-1) : [Buffer.concat(this.#log.slice(-missed))];
  }

  close(): void {
    this.#watch.unsubscribe();
  }

  #snapshotBytes(tail: number): Promise<Uint8Array[]> {
    if (this.#encodedSnapshot?.tail !== tail) {
      const transcript = this.snapshot.transcript.slice(-tail);
      // A reader who has all the entries that it asked for is not told of a cut.
      const transcriptCut = transcript.length < tail ? this.snapshot.transcriptCut : undefined;
      const snapshot = cutSnapshot({ ...this.snapshot, transcript, transcriptCut });
      this.#encodedSnapshot = { tail, pieces: encodeSnapshot(snapshot) };
    }
    return this.#encodedSnapshot.pieces;
  }

  #receive(event: WatchEvent, context: Context): void {
    this.#latest = applyEvent(this.#latest, event);
    if (event.type === "resync") this.resyncCount++;
    if (!this.#isStreamed || event.type === "resync" || this.#unpublishedChars > LOG_BYTES)
      this.#unpublished = null;
    if (this.#unpublished) {
      const message = sseMessage({ ...event, trace: injectTrace(context) });
      this.#unpublished.push(message);
      this.#unpublishedChars += message.length;
    }
    if (this.#scheduled) return;
    this.#scheduled = true;
    void this.#untilBatch().then(() => {
      this.#scheduled = false;
      this.#publish();
      return this.#wake();
    });
  }

  #publish(): void {
    if (this.#unpublished?.length === 0) return;
    if (this.#unpublished) {
      const batch = encodeEvents(this.#unpublished.join(""));
      while (this.#logBytes > LOG_BYTES || this.#log.length >= LOG_BATCHES) {
        this.#logBytes -= this.#log.shift()?.length ?? 0;
      }
      this.#log.push(batch);
      this.#logBytes += batch.length;
    } else {
      this.#log = [];
      this.#logBytes = 0;
    }
    this.#unpublished = [];
    this.#unpublishedChars = 0;
    this.#encodedSnapshot = undefined;
    this.snapshot = this.#latest;
    this.position++;
  }

  async #wake(): Promise<void> {
    const waiting = this.#waiting;
    this.#waiting = new Set();
    let woken = 0;
    for (const wake of waiting) {
      wake();
      if (++woken % WAKE_SLICE === 0) await setImmediate();
    }
  }
}
