import { value } from "./addresses.ts";

/** The lane that every session has. */
export const MAIN_LANE = "main";

/** A session is pending exactly while it holds a value in this namespace. Backends index it. */
export const PENDING_NAMESPACE = "keelson.pending";

/** Where a lane stands. */
export interface LaneHead {
  readonly tipId: string | null;
  /** The open operation. */
  readonly operationId?: string;
  /** What that has used so far, which changes with nearly every move of the tip. `@keelson/core` has its type. */
  readonly tally?: unknown;
  /** The operation that ended last. */
  readonly lastOperationId?: string;
  /** How many items its inbox holds, so that a lost one is noticed. A head of format 1 or of a fork has no count. */
  readonly queued?: number;
  /** Counts its delayed messages and schedules, if it has any. A lane with none costs no read for them. */
  readonly timers?: {
    readonly schedules: number;
    readonly delayed: number;
    readonly delayedBytes: number;
    /** Starts the keys of its delayed messages. A lane's name could be too long for a store to keep those in order. */
    readonly queueId?: string;
    /** The `seq` of the timer that was set last. */
    readonly lastSeq: number;
  };
  /** It has background subagents, or budgets that they have left. */
  readonly background?: boolean;
  /** Its failed run is to be tried again, by the run with this id. */
  readonly rerunId?: string;
  /** It has pinned something, so that lost pins are noticed. */
  readonly pinned?: boolean;
}

/** How much a model is asked to reason. */
export type ThinkingLevel = "off" | "minimal" | "low" | "medium" | "high" | "xhigh";

/** Names a model without saying how to reach it. */
export interface ModelIdentity {
  readonly provider: string;
  readonly modelId: string;
}

/** The settings that a lane has pinned. For the others it follows its harness. */
export interface LanePins {
  readonly model?: ModelIdentity;
  readonly thinkingLevel?: ThinkingLevel;
  readonly activeToolNames?: readonly string[];
  /** The tool whose agent profile this lane follows in place of the harness's options. */
  readonly profile?: string;
}

/** A lane's head. A lane exists exactly when this value does. */
export const laneHead = (lane: string) => value<LaneHead>("keelson.lane", lane);

/** A lane's pinned settings. */
export const lanePins = (lane: string) => value<LanePins>("keelson.lane.pins", lane);

/** The session's display name. */
export const sessionName = value<string>("keelson.name");

/** An entry's label. */
export const entryLabel = (entryId: string) => value<string>("keelson.label", entryId);
