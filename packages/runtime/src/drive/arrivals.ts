import type { Clock } from "../clock.ts";

/**
 * Responses that end together reach their lanes in separate callbacks, and would each take a commit. While other
 * requests are out, one waits here for a turn of the event loop, so that all that ended by then go on together.
 */
export class Arrivals {
  readonly #clock: Clock;
  #expected = 0;
  #turn: Promise<void> | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  async gather<T>(response: Promise<T>): Promise<T> {
    this.#expected++;
    try {
      const arrived = await response;
      if (this.#expected > 1) {
        this.#turn ??= this.#clock.nextTurn?.().then(() => {
          this.#turn = undefined;
        });
        await this.#turn;
      }
      return arrived;
    } finally {
      this.#expected--;
    }
  }
}
