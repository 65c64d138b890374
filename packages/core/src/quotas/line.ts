// One line of runs that wait for a quota, in a few numbers. Each run keeps the number that it drew, so it can work out
// when its turn will come and sleep until then. Nothing wakes a line as a whole.
//
// The line only counts who has left it, so a run that is deleted or blocked leaves a gap. A gap shows as room that stays
// unused, and the line then moves up by that much. A run that it has passed still goes if there is room, and otherwise
// draws a new number. None of this bears on the limit itself, which the counter keeps.

/** How long room is kept for a run whose turn has come. */
export const TURN_KEPT_MS = 30_000;

/** A line as it is stored. */
export interface Line {
  readonly name: string;
  /** The next number to draw. */
  readonly drawn: number;
  /** The number at the front. It goes up as runs leave, or are given up on. */
  readonly served: number;
  /** The numbers below this one have lost their place. */
  readonly passed: number;
  /** When the line next looks for a gap. */
  readonly looksAt: number;
  /** Its share of the room that has stayed unused since the last look. */
  readonly spare: number;
  /** The looks in a row before which nobody came. The line moves up twice as far after each. */
  readonly misses: number;
}

/** An empty line. Its numbers start from the time, so it has passed those of an earlier line of that name. */
export function newLine(name: string, now: number): Line {
  const first = Math.floor(now);
  return {
    name,
    drawn: first,
    served: first,
    passed: first,
    looksAt: now + TURN_KEPT_MS,
    spare: 0,
    misses: 0,
  };
}

/**
 * A stored line as it stands at `now`.
 * @param share How many of its runs the quota has room for now.
 * @param capacity How many requests the quota takes in a period.
 */
export function lineAt(line: Line, now: number, share: number, capacity: number): Line {
  // Runs that leave from the back make those in front seem served, and too many would then try for each free slot.
  const passed = Math.max(line.passed, line.served - capacity);
  if (now < line.looksAt) return { ...line, passed, spare: Math.min(line.spare, share) };
  const served = Math.min(line.served + line.spare * 2 ** line.misses, line.drawn);
  const hasGap = served > line.served;
  return {
    ...line,
    served,
    passed: hasGap ? served : passed,
    looksAt: now + TURN_KEPT_MS,
    spare: share,
    misses: hasGap ? line.misses + 1 : 0,
  };
}

/** How many runs of a line are in front of the one with this number, or of a newcomer. */
export function inFrontOf({ drawn, served }: Line, number = drawn): number {
  return Math.max(Math.min(number, drawn) - served, 0);
}

/** Whether a run with this number still stands in the line. */
export function hasPlace({ passed, drawn }: Line, number: number): boolean {
  return number >= passed && number < drawn;
}
