import type { Clock } from "../clock.ts";

/**
 * Lanes that finish together share a commit. To give them the chance, a response waits for one turn of the event
 * loop if other requests are still out.
 */
export class ResponseGatherer {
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
