// How a page follows a chat between its answers. It holds one request open, which is answered when there is something
// new to show. That costs a watch, which keeps no session open and takes no place in a host.
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Context, type LaneSnapshot, MAIN_LANE } from "keelson";
import { toRefusal } from "../errors.ts";
import type { Services } from "../routes.ts";
import type { Subscription } from "../watch/feeds.ts";
import { encodeEvents, HEARTBEAT, sseMessage, sseResponse } from "../watch/sse.ts";
import { LIFETIME_MS } from "../watch/watch-stream.ts";
import { type Caller, chatTopic, unlessNew } from "./caller.ts";
import { answerId } from "./chunks.ts";
import { findAnswer } from "./head.ts";
import { readRedactedAt } from "./history.ts";
import { standstillOf } from "./pause.ts";
import type { ChatStanding } from "./protocol.ts";
import { BACKGROUND_ANSWER_ID, isQuestion } from "./questions.ts";

/** A session that does not exist cannot be watched, so the server looks for it this often. */
const NEW_CHAT_POLL_MS = 2000;

/** Answers with one event, which says how the chat stands, as soon as its version is not `after`. */
export async function respondAtChange(services: Services, caller: Caller, after: string | undefined) {
  const { request, sessionId, context } = caller;
  const watch = new ChatWatch(services, sessionId, context);
  await watch.open();

  async function* events() {
    try {
      const endsAt = performance.now() + LIFETIME_MS;
      while (watch.version === after && performance.now() < endsAt) {
        const moved = watch.next();
        // It may fail before the heartbeat has been taken.
        moved.catch(() => {});
        yield HEARTBEAT;
        if (!(await moved)) return;
      }
      yield encodeEvents(sseMessage(await watch.standing()));
    } catch (error) {
      // The page asks again, and is then told.
      if (!context.abortSignal?.aborted) toRefusal(error, services.report);
    }
  }
  return sseResponse(request, events(), () => watch.release());
}

/** Watches a chat's own lane, and those of its background subagents, whose questions its own does not show. */
class ChatWatch {
  readonly #services: Services;
  readonly #sessionId: string;
  readonly #context: Context;
  /** The main lane's is first. There is none while the session does not exist. */
  readonly #subscriptions: Subscription[] = [];
  #redactedAt = 0;
  /** The main feed's `resyncCount` when that was read. */
  #readAtResync: number | undefined;
  #released = false;

  constructor(services: Services, sessionId: string, context: Context) {
    this.#services = services;
    this.#sessionId = sessionId;
    this.#context = context;
  }

  /** A subagent that starts later changes the version, and so is watched by the page's next request. */
  async open(): Promise<void> {
    try {
      const { background = [] } = await this.#subscribe(MAIN_LANE);
      for (const { lane } of background) await this.#subscribe(lane);
      await this.#readRedactedAt();
    } catch (error) {
      if (this.#subscriptions.length > 0) this.release();
      unlessNew(error);
    }
  }

  /** Waits until the chat may have changed, or a heartbeat is due. False means that the watch has ended. */
  async next(): Promise<boolean> {
    if (this.#subscriptions.length > 0) {
      const goesOn = await Promise.race(this.#subscriptions.map(({ feed, next }) => next(feed.position)));
      if (goesOn) await this.#readRedactedAt();
      return goesOn;
    }
    await sleep(NEW_CHAT_POLL_MS, undefined, { ref: false });
    return (
      !this.#released &&
      this.open().then(
        () => !this.#released,
        () => false,
      )
    );
  }

  release(): void {
    this.#released = true;
    for (const { release } of this.#subscriptions) release();
  }

  get version(): string {
    const main = this.#subscriptions[0]?.feed.snapshot;
    const shown = JSON.stringify([main && shownOf(main), this.#redactedAt, this.#questionIds()]);
    return createHash("sha256").update(shown).digest("base64url").slice(0, 22);
  }

  async standing(): Promise<ChatStanding> {
    const standing = { version: this.version, questionIds: this.#questionIds() };
    const operation = this.#subscriptions[0]?.feed.snapshot.operation;
    const start =
      operation &&
      (await this.#services.backend.readLong(this.#sessionId, this.#context, (session) =>
        findAnswer(session, undefined, this.#context),
      ));
    if (operation && start) {
      const stopping = operation.status === "aborting" || undefined;
      return {
        ...standing,
        answer: { id: answerId(start.afterId), waits: standstillOf(operation), stopping },
      };
    }
    return standing.questionIds.length > 0
      ? { ...standing, answer: { id: BACKGROUND_ANSWER_ID, waits: [] } }
      : standing;
  }

  /** A watch tells of a redaction only by a new snapshot, which need not reach back to that entry. */
  async #readRedactedAt(): Promise<void> {
    const feed = this.#subscriptions[0]?.feed;
    while (feed && this.#readAtResync !== feed.resyncCount) {
      this.#readAtResync = feed.resyncCount;
      this.#redactedAt = await this.#services.backend.read(this.#sessionId, this.#context, (session) =>
        readRedactedAt(session, this.#context),
      );
    }
  }

  #questionIds(): string[] {
    const waits = this.#subscriptions.flatMap(({ feed }) => feed.snapshot.operation?.waits ?? []);
    return [...new Set(waits.filter(isQuestion).map(({ invocationId }) => invocationId))];
  }

  async #subscribe(lane: string): Promise<LaneSnapshot> {
    const subscription = await this.#services.feeds.subscribe(
      chatTopic(this.#sessionId, lane),
      this.#context,
    );
    this.#subscriptions.push(subscription);
    if (this.#released) subscription.release();
    return subscription.feed.snapshot;
  }
}

function shownOf({ tipId, operation, lastResult, queues, background = [], setAside, faulted }: LaneSnapshot) {
  const queued = [...queues.steer, ...queues.followUp].map(({ entryId }) => entryId);
  const run = operation && [operation.id, operation.missing, standstillOf(operation)];
  return [tipId, lastResult?.runId, run, queued, background.map(({ id }) => id), Boolean(setAside), faulted];
}
