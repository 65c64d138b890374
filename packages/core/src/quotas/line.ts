// The runs that wait for one quota, in a few numbers. Each run keeps the number that it drew, and may go once the quota
// has room for it and for all who are ahead. So nobody overtakes, and each can work out when its turn will come and
// sleep until then. Nothing wakes a line as a whole.
//
// The line only counts who has left it, so a run that is deleted or blocked leaves a gap. A gap shows as room that stays
// unused, and the line then moves up by that much. A run that it has passed still goes if there is room, and otherwise
// draws a new number. None of this bears on the limit itself, which the counter keeps.

/** How long room is kept for a run whose turn has come. */
export const TURN_KEPT_MS = 30_000;

/** Stands for the number of a run that has had its turn here, and then had to wait for another quota. */
export const HAD_TURN = -1;

/** The stored part of a line. */
export interface Line {
  /** How many numbers have been drawn. */
  readonly drawn: number;
  /** How many runs have left, or been given up on. */
  readonly served: number;
  /** The numbers below this one have lost their place. */
  readonly passed: number;
  /** When the line next looks for a gap. */
  readonly looksAt: number;
  /** The room that has stayed unused since the last look. */
  readonly spare: number;
  /** The looks in a row before which nobody came. The line moves up twice as far after each. */
  readonly misses: number;
}

const NO_LINE: Line = { drawn: 0, served: 0, passed: 0, looksAt: 0, spare: 0, misses: 0 };

/**
 * A stored line as it stands at `now`.
 * @param room How many more requests the quota takes now.
 * @param capacity How many it takes in a period.
 */
export function lineAt(stored: Line | undefined, now: number, room: number, capacity: number): Line {
  const line = stored ?? NO_LINE;
  // Runs that leave from the back make those in front seem served, and too many would then try for each free slot.
  const passed = Math.max(line.passed, line.served - capacity);
  if (now < line.looksAt) return { ...line, passed, spare: Math.min(line.spare, room) };
  const served = Math.min(line.served + line.spare * 2 ** line.misses, line.drawn);
  const hasGap = served > line.served;
  return {
    drawn: line.drawn,
    served,
    passed: hasGap ? served : passed,
    looksAt: now + TURN_KEPT_MS,
    spare: Math.min(room, line.drawn - served),
    misses: hasGap && served < line.drawn ? line.misses + 1 : 0,
  };
}

/** How many runs are ahead of the one with this number, or of a newcomer. */
export function aheadOf({ drawn, served }: Line, number = drawn): number {
  return Math.max(Math.min(number, drawn) - served, 0);
}

/** The line with a run in it, and that run's number. One that has a place keeps it. */
export function join(line: Line, number: number | undefined): { line: Line; number: number } {
  if (hasPlace(line, number)) return { line, number };
  return { line: { ...line, drawn: line.drawn + 1 }, number: line.drawn };
}

/** The line without a run, if that had a place in it. */
export function leave(line: Line, number: number | undefined): Line {
  if (!hasPlace(line, number)) return line;
  return { ...line, served: Math.min(line.served + 1, line.drawn), misses: 0 };
}

/** Whether a line takes more than a period, or waits for runs that are held elsewhere. */
export function isSlow(line: Line, now: number, capacity: number): boolean {
  return aheadOf(line) > capacity || line.looksAt > now + TURN_KEPT_MS;
}

/** The line with all who stand in it passed. */
export function dissolve(line: Line): Line {
  return { ...NO_LINE, drawn: line.drawn, served: line.drawn, passed: line.drawn };
}

/** Has the line wait for a run that has its turn, and will be back at `at`. */
export function keepTurn(line: Line, at: number): Line {
  return { ...line, looksAt: Math.max(line.looksAt, at + TURN_KEPT_MS), spare: 0 };
}

function hasPlace({ passed, drawn }: Line, number: number | undefined): number is number {
  return number !== undefined && number >= passed && number < drawn;
}
