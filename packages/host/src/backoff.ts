import type { Clock } from "@keelson/runtime";
import { Alarm, retryAt } from "./timing.ts";

/** Spaces out the sessions of a host whose backoffs end together. */
export interface Retries {
  /** Calls `wake` when it is this session's turn among those whose backoff is over. It resolves once it has a slot. */
  retry(wake: () => Promise<void>): void;
}

/** Keeps a session that has failed or stalled from running for a while. The index cannot wake it, since its rows stay due. */
export class Backoff {
  /** How often the session has failed in a row. */
  #failures = 0;
  /** The time is over, and the session waits for its turn to ask for a slot. */
  #awaitsTurn = false;
  #unfollow: (() => void) | undefined;
  readonly #alarm: Alarm;
  readonly #clock: Clock;

  constructor(host: Retries & { readonly clock: Clock }, wake: () => Promise<void>) {
    this.#clock = host.clock;
    this.#alarm = new Alarm(host.clock, () => {
      this.#awaitsTurn = true;
      host.retry(async () => {
        if (!this.#awaitsTurn) return;
        this.#awaitsTurn = false;
        await wake();
      });
    });
  }

  get isOn(): boolean {
    return this.#alarm.at !== undefined || this.#awaitsTurn || this.#unfollow !== undefined;
  }

  /** Waits longer with each failure in a row. */
  fail(): void {
    this.stop();
    this.#alarm.set(retryAt(++this.#failures, this.#clock));
  }

  /** Waits until a time, if there is one. The caller follows the session meanwhile, since another process may mend it. */
  stall(until: number | undefined, unfollow: () => void): void {
    this.#alarm.set(until);
    this.#unfollow = unfollow;
  }

  /** Ends the wait. The next failure still counts as one more. */
  stop(): void {
    this.#alarm.set(undefined);
    this.#awaitsTurn = false;
    this.#unfollow?.();
    this.#unfollow = undefined;
  }

  /** Ends the wait, and forgets the failures. */
  reset(): void {
    this.#failures = 0;
    this.stop();
  }
}
