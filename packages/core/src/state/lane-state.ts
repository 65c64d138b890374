import type { LanePins } from "@keelson/session";
import type { BackgroundSubagent, Budget } from "./background.ts";
import type { InboxItem } from "./inbox.ts";
import type { Operation } from "./operation.ts";
import type { OperationResult } from "./outcome.ts";
import type { Timer, TimerTally } from "./timers.ts";

/** All that decides what a lane does next. It is immutable, and replaced whole after each commit. */
export interface LaneState {
  readonly name: string;
  readonly tipId: string | null;
  readonly pins: LanePins;
  readonly inbox: readonly InboxItem[];
  /** Its schedules and its soonest delayed messages, soonest first. Absent if it has none. */
  readonly timers?: readonly Timer[];
  readonly timerTally?: TimerTally;
  /** Its subagents that are at work in the background, oldest first. Absent if there are none. */
  readonly background?: readonly BackgroundSubagent[];
  /** By key. Absent if there are none. */
  readonly budgets?: Readonly<Record<string, Budget>>;
  readonly operation: Operation | null;
  readonly lastResult: OperationResult | null;
  /** The id of the run that is to follow its failed one, if a stand-in was asked for that. */
  readonly rerunId?: string;
  /** Its operation was stored in format 1, so the index only says that it is due. The next commit mends that. */
  readonly unindexed?: boolean;
}

/** A lane that has done nothing yet. */
export function emptyLane(name: string): LaneState {
  return { name, tipId: null, pins: {}, inbox: [], operation: null, lastResult: null };
}
