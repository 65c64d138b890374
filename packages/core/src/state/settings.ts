import type { LanePins, ModelIdentity, ThinkingLevel } from "@keelson/session";
import type { CapturedStreamOptions } from "../models.ts";

/** How many queued messages are placed between two responses. */
export type QueueMode = "all" | "one-at-a-time";

/** How the calls of one response run. */
export type ToolExecution = "parallel" | "sequential";

/** When a failed request is tried again. */
export interface RetryPolicy {
  /** Counts the first attempt. With `giveUpAfterMs`, the failures of an outage do not count. */
  readonly maxAttempts: number;
  readonly baseDelayMs: number;
  /** Caps the backoff. A longer `Retry-After` suspends the run instead of sleeping. */
  readonly maxDelayMs: number;
  /** How long an outage is waited out. It is a day, unless `maxAttempts` is given. */
  readonly giveUpAfterMs?: number;
  /** Caps the backoff in an outage. It is five minutes, unless `maxDelayMs` is given. */
  readonly maxOutageDelayMs?: number;
}

/** When history is summarised. Each size is capped at a quarter of the model's window. */
export interface CompactionSettings {
  /** Whether a run compacts by itself, at the threshold and on overflow. */
  readonly enabled: boolean;
  readonly reserveTokens: number;
  readonly keepRecentTokens: number;
}

/** The bounds of one run. */
export interface Limits {
  readonly maxTurns: number;
  readonly maxCostUsd?: number;
  readonly maxTokens?: number;
  /** A stream that is silent for this long has failed. */
  readonly streamIdleMs: number;
  /** How long a tool or hook may take to return once it was told to stop. */
  readonly abortGraceMs: number;
  readonly maxParallelTools: number;
  /** What the lane's history since its last compaction may take in memory. Defaults to 64 MiB. */
  readonly maxHistoryBytes?: number;
}

/** What an operation captures when it is accepted. */
export interface OperationSettings {
  readonly steeringMode: QueueMode;
  readonly followUpMode: QueueMode;
  readonly toolExecution: ToolExecution;
  readonly limits: Limits;
  readonly compaction: CompactionSettings;
}

/** The settings in force on a lane: its pins, and its harness's for the rest. */
export interface LaneConfiguration {
  readonly model: ModelIdentity;
  readonly thinkingLevel: ThinkingLevel;
  readonly activeToolNames: readonly string[];
}

/** The settings in force on a lane that follows `defaults` wherever it has pinned nothing. */
export function withPins(defaults: LaneConfiguration, pins: LanePins): LaneConfiguration {
  const { model, thinkingLevel, activeToolNames } = { ...defaults, ...pins };
  return { model, thinkingLevel, activeToolNames };
}

/** What an operation captures on entering a `ready` state, and keeps through retries and the tool batch. */
export interface Capture extends LaneConfiguration {
  readonly streamOptions: CapturedStreamOptions;
  readonly retry: RetryPolicy;
}
