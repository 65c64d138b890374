// The agents' code has the limits and makes up the keys, so a reader of the store would know neither. Each change of a
// counter therefore notes its quota, and whose use it holds. No request is ever judged by these notes.
import { type Counters, type NextCounters, toStored } from "./admission.ts";
import type { Counter } from "./counter.ts";
import type { Quota } from "./quota.ts";

/** A shorter scope only shows a quota to fewer callers. */
const MAX_SCOPE_CHARS = 256;

/** Adds the notes to the counters that a session changes. One that it left alone is written only if they are out of date. */
export function labelled(
  quotas: readonly Quota[],
  sessionId: string,
  counters: Counters,
  now: number,
  next: NextCounters,
): NextCounters {
  return quotas.map((quota, index) => {
    const [stored, changed] = [counters[index], next[index]];
    const label = { quota, scope: scopeWith(stored, sessionId) };
    if (changed) return { ...changed, value: { ...changed.value, ...label } };
    // A refusal changes no count, but may be the first to bring a lowered limit.
    const isCurrent = stored?.scope === label.scope && JSON.stringify(stored.quota) === JSON.stringify(quota);
    return stored && !isCurrent ? toStored(quota, { ...stored, ...label }, now) : undefined;
  });
}

function scopeWith(stored: Counter | undefined, sessionId: string): string {
  if (!stored) return sessionId.slice(0, MAX_SCOPE_CHARS);
  const { scope = "" } = stored;
  let length = 0;
  while (length < scope.length && scope[length] === sessionId[length]) length++;
  return scope.slice(0, length);
}
