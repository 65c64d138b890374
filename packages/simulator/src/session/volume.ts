import { memoryStore, type SharedStore } from "@keelson/session";

/** What the disks of one store's sessions have in common. It has no delay, fault or lock of its own. */
export class Volume {
  readonly memory = memoryStore();
  shared = this.memory.shared as SharedStore;
  /** When the requests were made that the shared values count, by the key of each quota. */
  #requestTimes = new Map<string, number[]>();

  requestsUnder(key: string) {
    const times = this.#requestTimes.get(key) ?? [];
    this.#requestTimes.set(key, times);
    return times;
  }

  /** Shared values are never synced, so power loss can take them. */
  forgetCounts() {
    this.shared = memoryStore().shared as SharedStore;
    this.#requestTimes.clear();
  }
}
