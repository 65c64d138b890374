import { earliest, type MissingIdentityInfo } from "@keelson/core/internal";
import type { Clock } from "@keelson/runtime";
import { isOver, retryAt } from "./timing.ts";

/** When a task that has failed is tried again. */
export interface Backoff {
  readonly at: number;
  readonly failures: number;
  readonly missing?: MissingIdentityInfo | undefined;
}

/** Which of a session's tasks are under way, and which have failed. Each is known by a key. */
export class Tasks {
  readonly #clock: Clock;
  readonly #running = new Set<string>();
  /** Those that have run since the last event that could concern them. */
  readonly #tried = new Set<string>();
  readonly #backoffs: Map<string, Backoff>;

  constructor(clock: Clock, backoffs: Readonly<Record<string, Backoff>> = {}) {
    this.#clock = clock;
    this.#backoffs = new Map(Object.entries(backoffs));
  }

  get backoffs(): Record<string, Backoff> {
    return Object.fromEntries(this.#backoffs);
  }

  /** Whether this task is under way, or without a key, whether any is. */
  isRunning(key?: string): boolean {
    return key === undefined ? this.#running.size > 0 : this.#running.has(key);
  }

  wasTried(key: string): boolean {
    return this.#tried.has(key);
  }

  /** Whether to start a task. One that backs off goes by that, whether or not it has work. */
  isDue(key: string, hasWork: boolean, now: number): boolean {
    if (this.#running.has(key)) return false;
    const backoff = this.#backoffs.get(key);
    return backoff ? !this.#tried.has(key) || isOver(backoff.at, now) : hasWork;
  }

  /** When the first of some tasks is to be started, given when each has work. */
  wakeAt(workAt: ReadonlyMap<string, number | undefined>): number | undefined {
    const waiting = [...workAt].filter(([key]) => !this.#running.has(key));
    return earliest(waiting.map(([key, at]) => this.#backoffs.get(key)?.at ?? at));
  }

  async run(key: string, task: () => Promise<void>): Promise<void> {
    this.#running.add(key);
    this.#tried.add(key);
    await task().finally(() => this.#running.delete(key));
  }

  /** @param orAt A time to try again at, if the backoff would end later. */
  failed(key: string, orAt = Number.POSITIVE_INFINITY, missing?: MissingIdentityInfo): void {
    const failures = (this.#backoffs.get(key)?.failures ?? 0) + 1;
    this.#backoffs.set(key, { at: Math.min(retryAt(failures, this.#clock), orAt), failures, missing });
  }

  succeeded(key: string): void {
    this.#backoffs.delete(key);
  }

  /** Gives each task one early try. */
  reconsider(): void {
    this.#tried.clear();
  }

  /** Forgets the tasks that no longer exist. */
  keepOnly(live: Pick<ReadonlySet<string>, "has">): void {
    for (const key of this.#tried) if (!live.has(key)) this.#tried.delete(key);
    for (const key of this.#backoffs.keys()) if (!live.has(key)) this.#backoffs.delete(key);
  }
}
