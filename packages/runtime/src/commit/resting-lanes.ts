// A lane rests while it is idle, or its operation has no drive. A harness keeps the lanes that came to rest most
// recently, up to a size. Of the others, it lets go of the idle ones, and has the open ones shelve their transcripts.
// Both are read from the store at their next use.
//
// Two objects for one lane would each overwrite the other's commits. So a lane that was let go is still known through a
// weak reference: for as long as a caller, a watcher or a queued commit has it, its name gives that same object.
import type { LaneInput } from "@keelson/core/internal";
import { MAIN_LANE } from "@keelson/session";

const MAX_RESTING_BYTES = 8 * 1024 * 1024;
/** What a lane takes apart from its entries, its inbox and its timers. */
const LANE_BYTES = 8 * 1024;
/** A shorter transcript is not worth a second reading. */
const MIN_SHELVED_BYTES = 64 * 1024;

/** A lane, as far as it matters here. */
export interface RestingLane extends LaneInput {
  readonly isShelved: boolean;
  shelve(): void;
}

/** Decides what stays in memory of the lanes that rest. */
export class RestingLanes<Lane extends RestingLane> {
  /** Once a caller has asked for the list of lanes: the tip of each, which holds for those that are not in memory. */
  tips: Map<string, string | null> | undefined;
  readonly #lanes: Map<string, Lane>;
  /** With their sizes, oldest first. */
  readonly #kept = new Map<Lane, number>();
  #keptBytes = 0;
  readonly #released = new Map<string, WeakRef<Lane>>();
  readonly #collected = new FinalizationRegistry<string>((name) => {
    if (!this.find(name)) this.#released.delete(name);
  });

  constructor(lanes: Map<string, Lane>) {
    this.#lanes = lanes;
  }

  /** A lane that was let go, if someone still has it. */
  find(name: string): Lane | undefined {
    return this.#released.get(name)?.deref();
  }

  /** All such lanes. */
  released(): Lane[] {
    return [...this.#released.keys()].flatMap((name) => this.find(name) ?? []);
  }

  /** Takes in a lane that was read, or may have come to rest, and makes room if those that rest take too much. */
  note(lane: Lane): void {
    const { name, operation, inbox, background, timers = [] } = lane.state;
    this.keep(lane);
    // The commits of a background subagent change its parent's lane too.
    const staysAsItIs = operation ? lane.isShelved || lane.weight.bytes < MIN_SHELVED_BYTES : background;
    if (name === MAIN_LANE || staysAsItIs) return;
    const bytes = [...inbox, ...timers].reduce(
      (sum, item) => sum + item.bytes,
      LANE_BYTES + lane.weight.bytes,
    );
    this.#kept.set(lane, bytes);
    this.#keptBytes += bytes;
    for (const oldest of this.#kept.keys()) {
      if (this.#keptBytes <= MAX_RESTING_BYTES) break;
      this.#forget(oldest);
      if (oldest.state.operation) oldest.shelve();
      else this.#release(oldest);
    }
  }

  /** Takes in a lane that is to stay whole until it is noted again. */
  keep(lane: Lane): void {
    const { name } = lane.state;
    this.#lanes.set(name, lane);
    if (this.#released.delete(name)) this.#collected.unregister(lane);
    this.#forget(lane);
  }

  #release(lane: Lane): void {
    const { name, tipId } = lane.state;
    this.#lanes.delete(name);
    this.tips?.set(name, tipId);
    this.#released.set(name, new WeakRef(lane));
    this.#collected.register(lane, name, lane);
  }

  #forget(lane: Lane): void {
    this.#keptBytes -= this.#kept.get(lane) ?? 0;
    this.#kept.delete(lane);
  }
}
