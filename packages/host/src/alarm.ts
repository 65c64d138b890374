import type { Clock } from "@keelson/runtime";

/** A timer that is set for one time at most. */
export class Alarm {
  readonly #clock: Clock;
  readonly #ring: () => void;
  #cancel: (() => void) | undefined;

  constructor(clock: Clock, ring: () => void) {
    this.#clock = clock;
    this.#ring = ring;
  }

  get isSet(): boolean {
    return this.#cancel !== undefined;
  }

  /** Replaces the time that it was set for. */
  set(at: number): void {
    this.clear();
    this.#cancel = this.#clock.setTimer(() => {
      this.#cancel = undefined;
      this.#ring();
    }, at - this.#clock.now());
  }

  clear(): void {
    this.#cancel?.();
    this.#cancel = undefined;
  }
}
