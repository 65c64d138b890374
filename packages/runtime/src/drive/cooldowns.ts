// For how long the runs that have a fallback leave a model alone, once it has failed.
//
// When a cool-down is over, the first request to come by tries the model and starts another. So one request a minute
// finds out whether it is back, however many sessions there are. Its answer ends the cool-down for all of them.
//
// None of this is stored, and it only orders the models: a run that has no other left still asks one that is cooling down.

import { type FailedAttempt, retryAfterAt } from "@keelson/core/internal";
import type { Clock } from "../clock.ts";

const COOLDOWN_MS = 60_000;
/** A cool-down that no request has come back to for this long is forgotten. */
const FORGET_AFTER_MS = 600_000;

interface Cooldown {
  /** Its `retryAfter` is an instant. */
  readonly failure: FailedAttempt;
  readonly since: number;
  readonly until: number;
  /** Set while only this session has failed. The cause may then be its own, so the others keep to the model. */
  readonly onlySession: string | undefined;
}

/** The cool-downs of one model at one address. */
export class Cooldowns {
  readonly #clock: Clock;
  /** The one that began longest ago first. */
  readonly #byCredential = new Map<string, Cooldown>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Whether there are none. Nobody then needs to ask for a credential. */
  isEmpty(): boolean {
    for (const [credential, cooldown] of this.#byCredential) {
      if (this.#isCurrent(cooldown)) return false;
      this.#byCredential.delete(credential);
    }
    return true;
  }

  /** The failure for which a session is to leave the model alone. If there is none, it is taken to ask the model now. */
  visit(credential: string, session: string): FailedAttempt | undefined {
    const cooldown = this.#find(credential);
    if (!cooldown || (cooldown.onlySession ?? session) !== session) return undefined;
    if (this.#clock.now() < cooldown.until) return cooldown.failure;
    this.#begin(credential, cooldown.failure, cooldown.onlySession);
    return undefined;
  }

  failed(credential: string, session: string, failure: FailedAttempt): void {
    const found = this.#find(credential);
    const isAlone = !found || found.onlySession === session;
    const retryAfter = { at: retryAfterAt(failure, this.#clock.now()) };
    this.#begin(credential, { ...failure, retryAfter }, isAlone ? session : undefined);
  }

  end(credential: string): void {
    this.#byCredential.delete(credential);
  }

  #begin(credential: string, failure: FailedAttempt, onlySession: string | undefined): void {
    const since = this.#clock.now();
    const until = Math.max(since + COOLDOWN_MS, retryAfterAt(failure, since));
    this.#byCredential.delete(credential);
    this.#byCredential.set(credential, { failure, since, until, onlySession });
  }

  #find(credential: string): Cooldown | undefined {
    const cooldown = this.#byCredential.get(credential);
    return cooldown && this.#isCurrent(cooldown) ? cooldown : undefined;
  }

  /** One from the future is from before the clock was set back. */
  #isCurrent({ since, until }: Cooldown): boolean {
    const now = this.#clock.now();
    return since <= now && now < until + FORGET_AFTER_MS;
  }
}
