import type { Span, Timeline } from "../src/client/index.ts";

/** What a run's time goes to. Where spans overlap, it goes to the first of these. */
const USES = ["work", "downtime", "wait"] as const;
type Use = (typeof USES)[number];

const WORK: readonly Span["kind"][] = ["request", "summary", "probe", "tool", "subagent"];
/** One pause is drawn as at most this share of the work, and all the long ones together as at most the whole of it. */
const MAX_PAUSE_SHARE = 0.3;
/** Work that shows no change for longer is drawn as a pause is. It may hide a wait, as a background subagent's does. */
const MAX_WORK_MS = 600_000;

/** What a span's time counts as. */
export function spentOn({ kind }: Span): Use {
  if (kind === "downtime") return kind;
  return WORK.includes(kind) ? "work" : "wait";
}

/** The stretches in which no span starts or ends, each with its use. */
function stretchesOf(spans: readonly Span[], startedAt: number, endedAt: number) {
  const edges = spans.flatMap((span) => [
    { at: span.startedAt, use: spentOn(span), change: 1 },
    { at: span.endedAt ?? endedAt, use: spentOn(span), change: -1 },
  ]);
  edges.push({ at: endedAt, use: "wait", change: 0 });
  const open = { work: 0, downtime: 0, wait: 0 };
  let from = startedAt;
  return edges
    .sort((a, b) => a.at - b.at)
    .map(({ at, use, change }) => {
      const stretch = { to: at, ms: Math.max(0, at - from), use: USES.find((each) => open[each] > 0) };
      open[use] += change;
      from = at;
      return stretch;
    });
}

/** How long a run has worked, waited and been down. It did not wait for its subagents in the background. */
export function timeSpent({ spans, startedAt }: Timeline, endedAt: number): Record<Use, number> {
  const own = spans.filter(({ subagents }) => !subagents?.[0]?.background);
  const spent = { work: 0, downtime: 0, wait: 0 };
  for (const { use, ms } of stretchesOf(own, startedAt, endedAt)) if (use) spent[use] += ms;
  return spent;
}

/**
 * Maps the start and end of each span to a place from 0 to 1. A day's wait for an approval would leave no room
 * for the work around it, so long stretches in which nothing ran are shortened.
 */
export function timeScale({ spans, startedAt }: Timeline, endedAt: number) {
  const stretches = stretchesOf(spans, startedAt, endedAt);
  const pauses = new Set(stretches.filter(({ use, ms }) => use !== "work" || ms > MAX_WORK_MS));
  const workMs = stretches.reduce((sum, stretch) => sum + (pauses.has(stretch) ? 0 : stretch.ms), 0) || 1;
  const longCount = [...pauses].filter(({ ms }) => ms > workMs * MAX_PAUSE_SHARE).length;
  const maxPauseMs = workMs * Math.min(MAX_PAUSE_SHARE, 1 / longCount);

  const points = new Map<number, { length: number; cuts: number }>();
  let [length, cuts] = [0, 0];
  for (const stretch of stretches) {
    const isCut = pauses.has(stretch) && stretch.ms > maxPauseMs;
    length += isCut ? maxPauseMs : stretch.ms;
    cuts += Number(isCut);
    points.set(stretch.to, { length, cuts });
  }
  const pointAt = (at: number) => points.get(at) ?? { length: 0, cuts: 0 };
  return {
    isShortened: cuts > 0,
    place(span: Span) {
      const [from, to] = [pointAt(span.startedAt), pointAt(span.endedAt ?? endedAt)];
      const whole = length || 1;
      return {
        left: from.length / whole,
        width: (to.length - from.length) / whole,
        isCut: to.cuts > from.cuts,
      };
    },
  };
}
