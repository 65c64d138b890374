import { checkTexts } from "./check-input.ts";
import { InvalidInput } from "./errors.ts";

/** Narrows a question that is asked across sessions. */
export interface Scope {
  /** From this time on: a Date, or Unix milliseconds. */
  readonly since?: Date | number;
  /** Up to this time, which is left out. */
  readonly until?: Date | number;
  /** Only this actor's. */
  readonly actor?: string;
  /** Only the sessions whose id starts with this. */
  readonly prefix?: string;
}

/** A `Scope` that has been checked. */
export interface CheckedScope {
  readonly since: number;
  readonly until: number;
  readonly actor: string | undefined;
  readonly prefix: string;
}

/** @throws InvalidInput */
export function checkScope(scope: Scope): CheckedScope {
  const { actor, prefix = "" } = checkTexts(scope, "actor", "prefix");
  const since = checkBound(scope.since, "since") ?? Number.NEGATIVE_INFINITY;
  const until = checkBound(scope.until, "until") ?? Number.POSITIVE_INFINITY;
  if (since > until) throw new InvalidInput("since is after until. Pass the earlier time as since.");
  return { since, until, actor, prefix };
}

/** An end of the period that a query asks about, as Unix milliseconds. It need not be a time that can be stored. @throws InvalidInput */
export function checkBound(time: Date | number | undefined, name: string): number | undefined {
  const ms = time instanceof Date ? time.getTime() : time;
  if (ms === undefined || Number.isFinite(ms)) return ms;
  throw new InvalidInput(`${name} is not a time. Pass a valid Date, or Unix milliseconds.`);
}
