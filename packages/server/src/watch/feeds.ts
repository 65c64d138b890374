import { BACKGROUND_CONTEXT, type Context } from "keelson";
import type { Backend } from "../backend.ts";
import { withholdFromWatch } from "../withhold.ts";
import { Feed } from "./feed.ts";
import { Pace } from "./pace.ts";
import { HEARTBEAT_MS } from "./sse.ts";

/** One request's hold on a feed. */
export interface Subscription {
  readonly feed: Feed;
  /** Waits until the feed is past `position`, a heartbeat is due, or the time `until`. False means that nothing more will come. */
  next(position: number, until?: number): Promise<boolean>;
  release(): void;
}

/** Names a feed. Operators see more than others, so they share none with them. */
export interface Topic {
  readonly sessionId: string;
  readonly lane: string;
  readonly mayOperate: boolean;
  /** How many of the newest entries the reader needs, if not all. */
  readonly tail: number | undefined;
}

const MIN_TAIL = 16;
const MAX_TAIL = 2 ** 20;

/** Rounded up, so that a lane has few feeds whatever its readers ask for. */
function sharedTail(tail: number | undefined): number | undefined {
  return tail === undefined || tail > MAX_TAIL
    ? undefined
    : 2 ** Math.ceil(Math.log2(Math.max(tail, MIN_TAIL)));
}

interface Shared {
  readonly opening: Promise<Feed>;
  readerCount: number;
}

/** The feeds that have readers. A feed opens with its first, and closes with its last. */
export class Feeds {
  readonly #backend: Backend;
  readonly #shared = new Map<string, Shared>();
  readonly #pace = new Pace();

  constructor(backend: Backend) {
    this.#backend = backend;
  }

  /** Joins a lane's feed, until `release` or the context's signal. */
  async subscribe(topic: Topic, { abortSignal }: Context): Promise<Subscription> {
    abortSignal?.throwIfAborted();
    const tail = sharedTail(topic.tail);
    const key = JSON.stringify([topic.sessionId, topic.lane, topic.mayOperate, tail]);
    const shared = this.#shared.get(key) ?? this.#open(key, { ...topic, tail });
    shared.readerCount++;
    const feed = await shared.opening;

    let released = false;
    let interrupt: (() => void) | undefined;
    const release = () => {
      if (released) return;
      released = true;
      abortSignal?.removeEventListener("abort", release);
      interrupt?.();
      if (--shared.readerCount > 0) return;
      this.#forget(key, shared);
      feed.close();
    };
    abortSignal?.addEventListener("abort", release);
    if (abortSignal?.aborted) release();

    const next = async (position: number, until?: number) => {
      if (!released && !feed.ended && feed.position === position) {
        let timer: NodeJS.Timeout | undefined;
        await new Promise<void>((resolve) => {
          const cancel = feed.onNext(resolve);
          interrupt = () => {
            cancel();
            resolve();
          };
          if (until !== undefined) timer = setTimeout(interrupt, Math.min(until - Date.now(), HEARTBEAT_MS));
        });
        clearTimeout(timer);
      }
      return !released && !(feed.ended && feed.position === position);
    };
    return { feed, next, release };
  }

  #open(key: string, { sessionId, lane, mayOperate, tail }: Topic): Shared {
    // The watch belongs to no one request, so it takes neither the signal nor the trace of the first.
    const opening = this.#backend.watch(sessionId, lane, tail, BACKGROUND_CONTEXT).then((watch) => {
      void watch.ended.then(() => this.#forget(key, shared));
      return new Feed(mayOperate ? watch : withholdFromWatch(watch), () =>
        this.#pace.wait(shared.readerCount),
      );
    });
    const shared: Shared = { opening, readerCount: 0 };
    opening.catch(() => this.#forget(key, shared));
    this.#shared.set(key, shared);
    return shared;
  }

  #forget(key: string, shared: Shared): void {
    if (this.#shared.get(key) === shared) this.#shared.delete(key);
  }
}
