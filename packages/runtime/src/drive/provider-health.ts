// What one process knows of a model at an address, so that its runs do not each find out that it is down.
//
// A failure opens an outage for its credential, and the next answer to that credential closes it. Meanwhile a run has
// to take a turn before it asks, and the turns come further apart as the outage lasts. A run that gets none waits as if
// it had asked and failed. Afterwards the runs come back at their own times, which jitter has spread out.
//
// A provider that fails or limits only some requests is not down, and turns would waste what it can still do. So each
// answer earns it a few failures, and the turns begin only when it has spent those.
//
// None of this is stored, and no run depends on it. Each has a stored wait of its own, and a turn is only a time, which
// passes whatever becomes of the run that took the last one.

import {
  type FailedAttempt,
  type Model,
  type Models,
  retryAfterAt,
  type Setbacks,
} from "@keelson/core/internal";
import type { Clock } from "../clock.ts";
import { Cooldowns } from "./cooldowns.ts";

/** Turns are a quarter of the outage's age apart, and from one to this many times `retry.baseDelayMs`. */
const MAX_TURN_SPACING = 15;
/** An outage that no run has come back to for this long is forgotten. */
const FORGET_AFTER_MS = 600_000;
/** The failures that one answer earns, and how many can be saved up. */
const CREDIT_PER_ANSWER = 4;
const MAX_CREDIT = 100;
/** A request that was answered on a retry shows that the provider fails sound ones, until this many have needed none. */
const ANSWERS_TO_BE_SOUND = 20;

interface Outage {
  /** The failures that are left before the turns begin. */
  credit: number;
  readonly since: number;
  /** Of the last failure, or 0 for a connection's. An outage has none while it is known only from a run's setbacks. */
  status?: number;
  /** When a run last took a turn or failed. */
  seenAt: number;
  nextTurnAt: number;
  /** The provider's `Retry-After`. */
  askedUntil: number;
  /** Set while only this run has failed. The cause may then be its own, so it keeps nobody waiting. */
  onlyRun: string | undefined;
}

interface Address {
  hasAnswered: boolean;
  readonly models: Map<string, ProviderHealth>;
}

/** By clock, since times mean nothing across clocks, and then by port or for all ports that name their credentials. */
const known = new WeakMap<Clock, WeakMap<object, Map<string, Address>>>();
const ALL_PORTS = {};

/** How one model at one address has been doing. */
export class ProviderHealth {
  readonly cooldowns: Cooldowns;
  readonly #address: Address;
  readonly #clock: Clock;
  /** By credential, the one that was seen longest ago first. */
  readonly #outages = new Map<string, Outage>();
  #answeredAt = Number.NEGATIVE_INFINITY;
  /** When a request last failed that had not failed before. */
  #freshFailureAt = Number.NEGATIVE_INFINITY;
  /** The answers since the last one that a request had to wait for. */
  #promptAnswers = ANSWERS_TO_BE_SOUND;
  /** What an outage opens with. */
  #credit = 0;

  static of(clock: Clock, port: Models, model: Model): ProviderHealth {
    const ports = ensure(known, clock, () => new WeakMap());
    const addresses = ensure(ports, port.credential ? ALL_PORTS : port, () => new Map());
    const address: Address = ensure(addresses, model.baseUrl || model.provider, () => ({
      hasAnswered: false,
      models: new Map(),
    }));
    return ensure(address.models, model.id, () => new ProviderHealth(address, clock));
  }

  private constructor(address: Address, clock: Clock) {
    this.#address = address;
    this.#clock = clock;
    this.cooldowns = new Cooldowns(clock);
  }

  /** Whether any model at its address has answered, if only with an error. */
  get hasAnswered(): boolean {
    return this.#address.hasAnswered;
  }

  /** Whether a request may have to take a turn. If not, nobody needs to ask for its credential. */
  isInDoubt(setbacks: Setbacks | undefined): boolean {
    for (const [credential, outage] of this.#outages) {
      if (this.#isCurrent(outage)) return true;
      this.#outages.delete(credential);
    }
    return this.#bringsOutage(setbacks);
  }

  /** Takes the turn to ask, or else gives the failure that stands in for the request. */
  takeTurn(
    credential: string,
    run: string,
    setbacks: Setbacks | undefined,
    baseDelayMs: number,
  ): FailedAttempt | undefined {
    const now = this.#clock.now();
    const found = this.#find(credential);
    if (found && now < found.nextTurnAt) {
      const { status, askedUntil } = found;
      const busy = status === undefined || this.#isBusy(found, setbacks);
      return { retryable: true, outage: true, status, retryAfter: { at: askedUntil }, busy };
    }
    if (!found && !this.#bringsOutage(setbacks)) return undefined;
    const outage = this.#touch(credential, run);
    if (outage.credit > 0) return undefined;
    const ageMs = now - outage.since;
    outage.nextTurnAt = now + Math.min(Math.max(ageMs / 4, baseDelayMs), MAX_TURN_SPACING * baseDelayMs);
    return undefined;
  }

  /** The address gave an error, which shows only that it is the right one. */
  reached(): void {
    this.#address.hasAnswered = true;
  }

  /** @param credential Of the request, if it was made in doubt. An older one says nothing of an outage. */
  answered(credential: string | undefined, setbacks: Setbacks | undefined): void {
    this.reached();
    this.#credit = Math.min(this.#credit + CREDIT_PER_ANSWER, MAX_CREDIT);
    this.#promptAnswers = setbacks?.lastAt === undefined ? this.#promptAnswers + 1 : 0;
    this.#answeredAt = this.#clock.now();
    if (credential !== undefined) this.#outages.delete(credential);
  }

  /** Notes the failure of a request in an outage. Gives it back with what that means for its run. */
  failed(
    credential: string,
    run: string,
    setbacks: Setbacks | undefined,
    failure: FailedAttempt,
  ): FailedAttempt {
    const now = this.#clock.now();
    const lastAt = setbacks?.lastAt;
    const found = this.#find(credential);
    const explained = { ...failure, outage: true, busy: this.#isBusy(found, setbacks) };
    const failsNoOther = this.#freshFailureAt <= (lastAt ?? 0) && this.#promptAnswers >= ANSWERS_TO_BE_SOUND;
    if (explained.busy && failsNoOther && (failure.status ?? 0) >= 500 && !found)
      return { ...explained, alone: true };
    if (lastAt === undefined) this.#freshFailureAt = now;
    const outage = this.#touch(credential, run);
    outage.status = failure.status ?? 0;
    this.#credit = Math.max(this.#credit - 1, 0);
    if (outage.credit > 0) {
      outage.credit--;
    } else if (outage.onlyRun === run) {
      outage.nextTurnAt = now;
    } else {
      outage.onlyRun = undefined;
      outage.askedUntil = Math.max(outage.askedUntil, retryAfterAt(failure, now));
      outage.nextTurnAt = Math.max(outage.nextTurnAt, outage.askedUntil);
    }
    return explained;
  }

  /** Whether a credential, whose outage this is if it has one, has been answered since a run last failed. */
  #isBusy(outage: Outage | undefined, setbacks: Setbacks | undefined): boolean {
    const lastAt = setbacks?.lastAt;
    return lastAt !== undefined && this.#answeredAt > lastAt && (!outage || outage.since > lastAt);
  }

  /** After a restart, or on another node, a run's stored setbacks are the only word of an outage. */
  #bringsOutage(setbacks: Setbacks | undefined): boolean {
    return setbacks?.lastAt !== undefined && setbacks.excused > 0 && this.#answeredAt < setbacks.lastAt;
  }

  #find(credential: string): Outage | undefined {
    const outage = this.#outages.get(credential);
    return outage && this.#isCurrent(outage) ? outage : undefined;
  }

  #touch(credential: string, onlyRun: string): Outage {
    const now = this.#clock.now();
    const outage = this.#find(credential) ?? {
      credit: this.#credit,
      since: now,
      seenAt: now,
      nextTurnAt: now,
      askedUntil: now,
      onlyRun,
    };
    outage.seenAt = now;
    this.#outages.delete(credential);
    this.#outages.set(credential, outage);
    return outage;
  }

  /** One from the future is from before the clock was set back, and would hold everybody up until then. */
  #isCurrent({ seenAt, nextTurnAt }: Outage): boolean {
    const now = this.#clock.now();
    return seenAt <= now && now < nextTurnAt + FORGET_AFTER_MS;
  }
}

function ensure<Key, Value>(
  map: { get(key: Key): Value | undefined; set(key: Key, value: Value): unknown },
  key: Key,
  make: () => Value,
): Value {
  const found = map.get(key);
  if (found !== undefined) return found;
  const made = make();
  map.set(key, made);
  return made;
}
