import { setImmediate } from "node:timers/promises";
import {
  emptyLane,
  type LaneSnapshot,
  laneSnapshot,
  modelName,
  type Registry,
  readSnapshots,
  type WatchEvent,
} from "@keelson/core/internal";
import { Backlog, type Clock, checkCallback, type Watch } from "@keelson/runtime";
import {
  BACKGROUND_CONTEXT,
  type Context,
  InvalidInput,
  MAIN_LANE,
  type Session,
  SessionNotFound,
} from "@keelson/session";
import { findLane, LaneNotFound } from "./find-lane.ts";
import type { FollowedSession, Follower, View } from "./follow.ts";
import type { HostWatch } from "./host.ts";
import { entriesToRead, type LaneMirror, type MirroredWatch } from "./mirror.ts";

type Listener = Parameters<Watch["start"]>[0];

/** What a watch needs of its host. */
export interface WatchSettings {
  readonly clock: Clock;
  /** Hears what a listener throws. */
  report(error: unknown, sessionId: string): void;
  /** Each snapshot is cut to this many entries. */
  readonly tail?: number | undefined;
  /** Has the lane's events while it runs in another process. If it gives no watch, `view` is shown. */
  readonly remote?: { watch(view?: View): MirroredWatch | undefined } | undefined;
}

/** The watchers of a lane that are shown one read-only view share one reading of it. */
const readings = new WeakMap<Session, Map<string, Promise<LaneSnapshot[]>>>();

/** Watches a lane through every opening of its session. */
export function watchLane(
  session: FollowedSession,
  lane: string,
  settings: WatchSettings,
): Promise<HostWatch> {
  return new Watcher(session, lane, settings).open();
}

/** It keeps a backlog of its own, because a stalled listener of a harness would keep that harness in memory. */
class Watcher implements Follower {
  readonly #session: FollowedSession;
  readonly #lane: string;
  readonly #settings: WatchSettings;
  #live: (Watch & { readonly mirror?: LaneMirror }) | undefined;
  readonly #backlog = new Backlog<LaneSnapshot>();
  /** The backlog was dropped, and a snapshot is taken when the listener is ready for it. */
  #behind = false;
  #listener: Listener | undefined;
  #pumping = false;
  /** An entry that it has shown. Entries are never removed, so a session without it is a later one of the same id. */
  #shownId: string | undefined;
  #finish: ((reason: Error | undefined) => void) | undefined;

  constructor(session: FollowedSession, lane: string, settings: WatchSettings) {
    this.#session = session;
    this.#lane = lane;
    this.#settings = settings;
  }

  get isMirrored(): boolean {
    return this.#live?.mirror?.isLive === true;
  }

  async open(): Promise<HostWatch> {
    this.#live = this.#settings.remote?.watch();
    if (this.#live) return this.#begin(this.#live.snapshot);
    return this.#session.read(async (view) => this.#begin(await this.#attach(view)));
  }

  #begin(snapshot: LaneSnapshot): HostWatch {
    this.#shownId = snapshot.transcript[0]?.id;
    const unfollow = this.#session.follow(this);
    const ended = new Promise<Error | undefined>((resolve) => {
      this.#finish = (reason) => {
        this.#finish = this.#listener = undefined;
        this.#detach();
        unfollow();
        resolve(reason);
      };
    });
    this.#listen();
    return {
      snapshot: this.#cut(snapshot),
      ended,
      start: (listener) => {
        if (this.#listener)
          throw new InvalidInput("This watch has a listener. Call watch again for another.");
        if (!this.#finish) return;
        this.#listener = checkCallback(listener);
        void this.#pump();
      },
      unsubscribe: () => this.#finish?.(undefined),
    };
  }

  async look(view: View): Promise<void> {
    if (this.#behind || this.isMirrored) return;
    const snapshot = await this.#attach(view);
    await this.#checkSameSession(view.session, snapshot);
    if (!this.#finish) return this.#detach();
    this.#push({ type: "resync", snapshot }, BACKGROUND_CONTEXT);
    this.#listen();
  }

  end(reason: Error): void {
    // A listener that keeps up hears the last events first.
    void setImmediate().then(() => this.#finish?.(reason));
  }

  async #attach(view: View): Promise<LaneSnapshot> {
    const { session, harness, missing = [] } = view;
    this.#live?.unsubscribe();
    this.#live = harness ? undefined : this.#settings.remote?.watch(view);
    if (this.#live) return this.#live.snapshot;
    if (!harness) {
      const registry: Registry = {
        hasModel: (identity) => !missing.some(({ model }) => model === modelName(identity)),
        hasTool: (name) => !missing.some(({ tools }) => tools.includes(name)),
      };
      const now = this.#settings.clock.now();
      const byLane = readings.get(session) ?? new Map<string, Promise<LaneSnapshot[]>>();
      const tail = entriesToRead(this.#settings.tail);
      const key = `${tail} ${this.#lane}`;
      const reading = byLane.get(key) ?? readSnapshots(session, { now, registry, lane: this.#lane, tail });
      readings.set(session, byLane.set(key, reading));
      const snapshot = (await reading).find(({ lane }) => lane === this.#lane);
      if (snapshot || this.#lane === MAIN_LANE) return snapshot ?? BLANK_MAIN;
    } else {
      this.#live = await (await findLane(harness, this.#lane))?.watch();
      if (this.#live) return this.#live.snapshot;
    }
    throw new LaneNotFound(session.id, this.#lane);
  }

  async #checkSameSession(session: Session, { transcript }: LaneSnapshot): Promise<void> {
    const shownId = this.#shownId;
    const isShown = shownId === undefined || transcript.some(({ id }) => id === shownId);
    if (!isShown && !(await session.getEntry(shownId))) throw new SessionNotFound(session.id, "deleted");
    // The oldest is the least likely to be lost with a commit that was not synced.
    this.#shownId = transcript[0]?.id ?? shownId;
  }

  #cut(snapshot: LaneSnapshot): LaneSnapshot {
    const { tail } = this.#settings;
    if (tail === undefined || snapshot.transcript.length <= tail) return snapshot;
    const transcript = Object.freeze(snapshot.transcript.slice(-tail));
    return Object.freeze({ ...snapshot, transcript, transcriptCut: true });
  }

  #listen(): void {
    this.#live?.start((event, context) => this.#push(event, context));
  }

  /** The session was closed here, and nothing may keep its harness. */
  released(): void {
    this.#live?.unsubscribe();
    this.#live = undefined;
  }

  #detach(): void {
    this.released();
    this.#backlog.clear();
  }

  #push(event: WatchEvent, context: Context): void {
    if (event.type === "entry_added") this.#shownId ??= event.entry.id;
    if (event.type === "resync") this.#backlog.clear();
    const shown = event.type === "resync" ? { ...event, snapshot: this.#cut(event.snapshot) } : event;
    if (!this.#backlog.push(Object.freeze(shown), context)) {
      this.#behind = true;
      this.#detach();
    }
    void this.#pump();
  }

  async #pump(): Promise<void> {
    if (this.#pumping) return;
    this.#pumping = true;
    // The caller of `start` goes on before its listener runs.
    await undefined;
    while (this.#listener && (this.#behind || this.#backlog.length > 0)) {
      if (this.#behind && !(await this.#catchUp())) break;
      const item = this.#backlog.shift();
      try {
        const result = item && this.#listener?.(item.event, item.context);
        if (result !== undefined) await result;
      } catch (error) {
        this.#settings.report(error, this.#session.id);
      }
    }
    this.#pumping = false;
  }

  async #catchUp(): Promise<boolean> {
    try {
      await this.#session.read((view) => {
        this.#behind = false;
        return this.look(view);
      });
      return true;
    } catch (error) {
      this.#finish?.(error as Error);
      return false;
    }
  }
}

/** A session that no harness has opened yet has no stored lane. */
const BLANK_MAIN = laneSnapshot(
  { state: emptyLane(MAIN_LANE), transcript: [], frames: [], toolUpdates: new Map() },
  { model: { provider: "", modelId: "" }, thinkingLevel: "off", activeToolNames: [] },
  null,
);
