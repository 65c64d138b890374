import { setTimeout as sleep } from "node:timers/promises";

const BATCH_MS = 10;
const BATCH_MS_PER_READER = 0.25;
/** How much later a lane's batch can be for the sake of other lanes. */
const MAX_YIELD_MS = 10;

/**
 * Spaces the batches of a server's feeds. Each batch costs a socket write for each reader, so a crowd gets fewer and
 * larger ones, whether it watches one lane or many.
 */
export class Pace {
  /** The readers that have a batch coming. */
  #readerCount = 0;

  /** Resolves when it is time to publish to this many more readers. */
  async wait(readerCount: number): Promise<void> {
    const yieldMs = Math.min(this.#readerCount * BATCH_MS_PER_READER, MAX_YIELD_MS);
    this.#readerCount += readerCount;
    await sleep(Math.floor(BATCH_MS + readerCount * BATCH_MS_PER_READER + yieldMs));
    this.#readerCount -= readerCount;
  }
}
