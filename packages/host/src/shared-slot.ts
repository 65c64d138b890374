import type { Semaphore } from "async-mutex";

/** One session's slot. All that the session does at one time shares it, and the last to finish gives it back. */
export class SharedSlot {
  readonly #slots: Semaphore;
  #taken: Promise<[number, () => void]> | undefined;
  #sharers = 0;

  constructor(slots: Semaphore) {
    this.#slots = slots;
  }

  /** Runs `job` once the slot is had. It rejects without running it if the host closes first. */
  async run<T>(job: () => Promise<T>): Promise<T> {
    this.#taken ??= this.#slots.acquire();
    this.#sharers++;
    const [, release] = await this.#taken;
    try {
      return await job();
    } finally {
      if (--this.#sharers === 0) {
        this.#taken = undefined;
        release();
      }
    }
  }

  /** Resolves once nothing waits for the slot. */
  async granted(): Promise<void> {
    await this.#taken?.catch(() => {});
  }
}
