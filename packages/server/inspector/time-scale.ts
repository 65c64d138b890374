import type { Span } from "../src/client/index.ts";

/** A pause is drawn as at most this share of the time spent working, or a second. */
const MAX_PAUSE_SHARE = 0.3;

/**
 * Maps the start and end of each span to a place from 0 to 1. A day's wait for an approval would leave no room
 * for the work around it, so long stretches in which nothing ran are shortened.
 */
export function timeScale(spans: readonly Span[], startedAt: number, endedAt: number) {
  const changes = new Map([startedAt, endedAt].map((at) => [at, 0]));
  for (const span of spans) {
    const works = Number(
      span.kind !== "approval" && span.kind !== "retry" && !span.waiting && !span.recovered,
    );
    const until = span.endedAt ?? endedAt;
    changes.set(span.startedAt, (changes.get(span.startedAt) ?? 0) + works);
    changes.set(until, (changes.get(until) ?? 0) - works);
  }
  const instants = [...changes.keys()].sort((a, b) => a - b);
  let working = 0;
  const stretches = instants.map((at, index) => {
    const stretch = { at, ms: at - (instants[index - 1] ?? at), busy: working > 0 };
    working += changes.get(at) ?? 0;
    return stretch;
  });

  const workMs = stretches.reduce((sum, { ms, busy }) => sum + (busy ? ms : 0), 0);
  const maxPauseMs = Math.max(1000, workMs * MAX_PAUSE_SHARE);
  const places = new Map<number, number>();
  let length = 0;
  for (const { at, ms, busy } of stretches) {
    length += busy ? ms : Math.min(ms, maxPauseMs);
    places.set(at, length);
  }
  return {
    placeOf: (at: number) => (places.get(at) ?? 0) / (length || 1),
    shortened: stretches.some(({ ms, busy }) => !busy && ms > maxPauseMs),
  };
}
