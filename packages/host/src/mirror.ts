import {
  applyEvent,
  type HarnessEvent,
  isCut,
  type LaneSnapshot,
  readTranscript,
  SHOWN_TRANSCRIPT_BYTES,
} from "@keelson/core/internal";
import { Backlog, EventBus, type Watch, Watcher } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, deepFreeze, type Entry, frozen, type SessionReader } from "@keelson/session";

/** How many entries a watch with this `tail` reads. It knows its session by the oldest, which must have been synced. */
export function entriesToRead(tail: number | undefined): number | undefined {
  return tail && Math.max(tail, 16);
}

/** A snapshot without its transcript. An entry is stored before it is shown, so `tipId` leads to that. */
export type BareSnapshot = Omit<LaneSnapshot, "transcript" | "transcriptCut">;

/** A watch of a mirror. */
export interface MirroredWatch extends Watch {
  readonly mirror: LaneMirror;
}

/** A lane that runs in another process, as that process tells of it: one snapshot, and each event after it. */
export class LaneMirror {
  readonly #bare: BareSnapshot;
  readonly #bus = new EventBus();
  /** The events that came before the transcript was read. */
  readonly #early = new Backlog<LaneSnapshot>();
  #snapshot: LaneSnapshot | undefined;
  #stopped = false;

  constructor(bare: BareSnapshot) {
    this.#bare = deepFreeze(bare);
  }

  /** It has its transcript, and its events are still coming. */
  get isLive(): boolean {
    return this.#snapshot !== undefined && !this.#stopped;
  }

  async readTranscript(session: SessionReader, tail: number | undefined): Promise<readonly Entry[]> {
    const memory = {
      known: new Map(),
      projectors: {},
      transcriptBytes: SHOWN_TRANSCRIPT_BYTES,
      tail,
    };
    return readTranscript(session, this.#bare.tipId, memory, BACKGROUND_CONTEXT);
  }

  /** Makes it live. */
  start(transcript: readonly Entry[]): void {
    deepFreeze(transcript);
    this.#snapshot = frozen({ ...this.#bare, transcript, transcriptCut: isCut(transcript) || undefined });
    for (let item = this.#early.shift(); item; item = this.#early.shift())
      this.#snapshot = applyEvent(this.#snapshot, item.event);
  }

  /** Takes the next event. False means that too many came before `start`, and it is of no more use. */
  push(event: HarnessEvent): boolean {
    deepFreeze(event);
    if (!this.#snapshot) return this.#early.push(event, BACKGROUND_CONTEXT);
    this.#snapshot = applyEvent(this.#snapshot, event);
    void this.#bus.emitBatch([event], BACKGROUND_CONTEXT);
    return true;
  }

  /** Nothing, unless it is live. */
  watch(): MirroredWatch | undefined {
    if (!this.isLive) return undefined;
    const watcher = new Watcher(this.#bus, () => this.#snapshot as LaneSnapshot);
    return { ...watcher.open(undefined, BACKGROUND_CONTEXT), mirror: this };
  }

  /** No more events will come. */
  stop(): void {
    this.#stopped = true;
  }
}
