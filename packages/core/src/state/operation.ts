import type {
  Attribution,
  DeferredHandle,
  HistoryChange,
  JsonObject,
  ModelIdentity,
  Stretch,
  Usage,
} from "@keelson/session";
import type { FailedAttempt } from "../models.ts";
import type { Place, QuotaHold } from "../quotas/quota.ts";
import type { Drained } from "./inbox.ts";
import type { Capture, Limits, OperationSettings } from "./settings.ts";
import type { ToolBatch } from "./tool-batch.ts";

/** The kinds of work that a lane does, one at a time. */
export type OperationKind = "run" | "compaction" | "navigation";

/** The tool call on whose behalf a run works. */
export interface ParentCall {
  readonly lane: string;
  readonly invocationId: string;
}

/** What a background subagent's run knows of the lane that started it. */
export interface BackgroundLink {
  readonly lane: string;
  /** The key of its budget on that lane. */
  readonly budget: string;
  /** The call that started it, and that call's run. `after_tool` is told of the report as that call's result. */
  readonly runId: string;
  readonly toolCallId: string;
  readonly toolName: string;
  readonly args: JsonObject;
}

/** What is fixed when an operation is accepted. */
export interface OperationMeta extends Attribution {
  readonly id: string;
  readonly kind: OperationKind;
  readonly startedAt: number;
  readonly fromTipId: string | null;
  readonly settings: OperationSettings;
  /** What it captured as it began. Only an operation that began in format 1 has none. */
  readonly capture?: Capture;
  /** Those of its limits that were not the agent's. */
  readonly ownLimits?: Partial<Limits>;
  /** The entries of a run's own prompt. */
  readonly promptEntryIds?: readonly string[];
  /** The JSON Schema that a run's answer must match. */
  readonly outputSchema?: JsonObject;
  readonly parent?: ParentCall;
  /** It is a background subagent's. */
  readonly background?: BackgroundLink;
  /** How long it may take from `startedAt`, waits included. */
  readonly timeoutMs?: number;
  /** It was begun for one sent message, and takes no other. */
  readonly exclusive?: boolean;
  /** Its result goes to the outbox, whichever process ends it. */
  readonly outbox?: boolean;
}

/** Whether the operation may go on. */
export type Control =
  | { readonly status: "running" }
  | { readonly status: "cancel_requested"; readonly drained: Drained; readonly cause?: StopCause };

/** Why a run is stopped, unless a caller aborted it: its time ran out, or its parent's model had no more use for it. */
export type StopCause = "timeout" | "dismissed";

/** The durable counters that bound a run. */
export interface Tally {
  readonly turns: number;
  /** Includes what its tools and their child runs spent. */
  readonly usage: Usage;
  /** The tokens of `usage` that have no price. */
  readonly unpricedTokens?: number;
  /** Its own latest charges, which one row of the index stands for. */
  readonly stretch?: Stretch;
  /** How often the model was reminded of the output schema. */
  readonly reminders: number;
  /** The latest turns in a row whose calls were all the model's mistakes: how many, and the number of the last. */
  readonly mistakes?: { readonly count: number; readonly turn: number };
  readonly lastResponseId?: string;
  /** Only background subagents' reports have asked for this run, so it goes on with the budget that has this key. */
  readonly budget?: string;
}

/** How the attempts at one request have failed, beyond what their number says. */
export interface Setbacks {
  /** The attempts that do not count towards `maxAttempts`. */
  readonly excused: number;
  /** When the provider was first, and last, found down or out of reach. */
  readonly firstAt?: number;
  readonly lastAt?: number;
  /** How often the provider failed this request while it answered others. */
  readonly alone?: number;
}

/** How a model last failed a request that has fallbacks. */
export interface TriedModel {
  /** As `provider/id`. */
  readonly name: string;
  readonly error: string;
  /** Its `retryAfter` is an instant. */
  readonly failure: FailedAttempt;
  /** One for each failure of a kind that is billed. A refusal of the history brings all that it may have. */
  readonly strikes: number;
  /** How often a fallback has overflowed, and is shown half as much. */
  readonly halvings: number;
  /** It takes no further part in this attempt. */
  readonly passed: boolean;
  /** The search that the failure has interrupted. */
  readonly recovery?: Recovery;
}

/** A search for a history that a model takes, after it has refused one. */
export interface Recovery {
  /** As `provider/id`. */
  readonly model: string;
  /** How the first request failed: it was refused, it kept getting server errors, or a content filter blocked it. */
  readonly cause: "refusal" | "errors" | "filter";
  readonly error: string;
  /** For each request of the search so far, whether the provider took it. */
  readonly taken: readonly boolean[];
  /** What the latest request was: one whose answer is thrown away, or the whole one with these changes. */
  readonly asked?: "probe" | readonly HistoryChange[];
  /** Of the first failure, or of a later server error that may stand for a refusal. */
  readonly status?: number;
  /** A request has failed with it. Next is a tiny one, and if that is answered, the same again. */
  readonly doubt?: "control" | "again";
}

/** What has happened since the last good response. Each flag's event happens at most once. */
export interface TurnMarks {
  readonly steered?: boolean;
  readonly compacted?: boolean;
  readonly overflowed?: boolean;
  /** They belong to an earlier request if the attempt is a first one. */
  readonly setbacks?: Setbacks;
  readonly tried?: readonly TriedModel[];
  readonly recovery?: Recovery;
  /** How often a recovery has had the history compacted. */
  readonly shrinks?: number;
  /** The room for output that a model's own count has shown, after an estimate left it too little. */
  readonly room?: { readonly model: string; readonly tokens: number };
  /** Where the next request stands in the lines of its quotas. */
  readonly places?: readonly Place[];
}

/** What every state carries. */
export interface OperationScope {
  readonly control: Control;
  readonly capture: Capture;
  readonly tally: Tally;
  readonly turn: TurnMarks;
}

/** The ids reserved for a request, so that its outcome is stored once whoever settles it. */
export interface RequestIntent {
  readonly responseId: string;
  readonly usageId: string;
  readonly model: ModelIdentity;
  readonly api: string;
}

/** A wait before attempt number `attempt`. */
export interface RetryWait {
  readonly attempt: number;
  readonly notBefore: number;
  /** When the wait began. Format 1 did not store it. */
  readonly since?: number;
  /** Set once an outage has passed `maxAttempts`, or this wait `maxDelayMs`: when the attempts end. */
  readonly giveUpAt?: number;
  /** Set if no failure but a quota holds the attempt back. `notBefore` is then when it asks again. */
  readonly quota?: QuotaHold;
}

/** A response that the provider is still working on. */
export interface DeferredWait {
  /** The entry that carries the handle. */
  readonly sourceId: string;
  readonly handle: DeferredHandle;
  /** The polls made so far. */
  readonly poll: number;
  /** When the next poll is due. Without it, one is due at once. */
  readonly pollAt?: number;
}

/** Where a navigation leads. */
export interface NavigationTarget {
  readonly targetId: string | null;
  readonly label?: string;
  /** It leads the way for this queued message, which is to follow the target. */
  readonly forEntryId?: string;
}

/** Names a message of the context: an entry can hold several. */
export interface ContextPosition {
  readonly entryId: string;
  readonly offset: number;
}

/** What a summary covers, and what follows it. */
export type SummaryGoal =
  | {
      readonly kind: "compaction";
      /** A manual compaction ends its operation. The others go back to the run's checkpoint. */
      readonly reason: "manual" | "threshold" | "overflow";
      /** The first message that is retained, or null to retain none. */
      readonly keepFrom: ContextPosition | null;
      readonly tokensBefore: number;
    }
  | (NavigationTarget & {
      readonly kind: "navigation";
      /** The last entry that both branches share, or null if the transcript holds none. */
      readonly ancestorId: string | null;
    });

/** A summary in the making. Input too large for one request is folded in over several. */
export interface SummaryTask {
  readonly goal: SummaryGoal;
  readonly customInstructions?: string;
  /** The summary of the record's first `chars` characters. */
  readonly partial?: { readonly chars: number; readonly summary: string };
  /** How often a request or its answer was too large, and the next one halved. */
  readonly halvings?: number;
  /** Stands in for the model's window, which has proved to be smaller than stated. */
  readonly window?: number;
}

/** The 13 places where an operation can stand. */
export type OperationPhase =
  | { readonly at: "starting" }
  | { readonly at: "checkpoint"; readonly next: "assistant" | "finish" }
  | { readonly at: "assistant.ready"; readonly attempt: number }
  | { readonly at: "assistant.effect_pending"; readonly attempt: number; readonly request: RequestIntent }
  | ({ readonly at: "assistant.retry_wait" } & RetryWait)
  | { readonly at: "tools"; readonly batch: ToolBatch }
  | ({ readonly at: "deferred.suspended" } & DeferredWait)
  | ({ readonly at: "deferred.effect_pending"; readonly request: RequestIntent } & DeferredWait)
  | { readonly at: "summary.deciding"; readonly task: SummaryTask }
  | { readonly at: "summary.ready"; readonly task: SummaryTask; readonly attempt: number }
  | {
      readonly at: "summary.effect_pending";
      readonly task: SummaryTask;
      readonly attempt: number;
      /** When the request was intended. Format 1 did not store it. */
      readonly since?: number;
    }
  | ({ readonly at: "summary.retry_wait"; readonly task: SummaryTask } & RetryWait)
  | ({ readonly at: "navigation.ready_to_commit" } & NavigationTarget);

/** Where an operation stands. `OperationState<"tools">` is one state of it. */
export type OperationState<At extends OperationPhase["at"] = OperationPhase["at"]> = OperationScope &
  Extract<OperationPhase, { at: At }>;

/** An operation that has not ended. */
export interface Operation {
  readonly meta: OperationMeta;
  readonly state: OperationState;
}
