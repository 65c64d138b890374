import type { World } from "../../world/world.ts";
import { absent, describe, isSame, type State } from "./state.ts";

/** Every state that one session id has been in, and how many of them a power loss may take back. */
export class History {
  readonly id: string;
  /** The texts that its files may hold, and those that the index's log may. */
  readonly texts = new Set<string>();
  readonly rowTexts = new Set<string>();
  /** The texts that forks have written to its draft. */
  readonly copiedTexts = new Set<string>();
  /** A call that may change it was made in this round. */
  isClaimed = false;
  readonly #states = [absent()];
  /** Those that were acknowledged as safe. A view can say so of one whose own call has not resolved. */
  readonly #safe = new Set(this.#states);
  /** Those that a read in this round may see. */
  #visible = [...this.#states];
  /** The state that a call is making, or was making when it failed or died. */
  #attempted: State | undefined;

  constructor(id: string) {
    this.id = id;
  }

  get state() {
    return this.#states.at(-1) as State;
  }

  get visible(): readonly State[] {
    return this.#visible;
  }

  /** Makes a call that leads to `state`. Unless that resolves, only a look can tell whether it did. */
  async change<T>(state: State, call: () => Promise<T>, tookEffect = (_: T) => true) {
    this.#attempted = state;
    this.#visible.push(state);
    const result = await call();
    this.#attempted = undefined;
    if (tookEffect(result) && state !== this.state) this.#states.push(state);
    return result;
  }

  /** The store has said that this state survives power loss. */
  secure(state = this.state) {
    this.#safe.add(state);
  }

  /** Checks what a new process finds after a fault, and goes on from there. */
  review(world: World, found: State, lostPower: boolean) {
    const states = this.#states;
    const committed = states.length - 1;
    const detail = () => `${this.id} is ${describe(found)}, and was ${describe(states[committed] as State)}`;
    if (this.#attempted && !isSame(this.#attempted, this.state)) states.push(this.#attempted);
    const safe = states.findLastIndex((state) => this.#safe.has(state));
    const index = states.findLastIndex((state) => isSame(state, found));
    world.check("a session opens as of some commit, whole", index >= 0, detail);
    if (lostPower) world.check("what was synced survives power loss", index >= safe, detail);
    else world.check("a kill or a failed call loses no commit", index >= committed, detail);
    states.length = Math.max(index, safe) + 1;
  }

  endRound() {
    this.#visible = [this.state];
    this.#attempted = undefined;
    this.isClaimed = false;
  }
}
