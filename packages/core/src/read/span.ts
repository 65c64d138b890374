import type { ApprovalDecision } from "@keelson/session";
import type { Wait } from "../state/wait.ts";
import type { Subagent } from "./subagents.ts";

/** A stretch of a run's time: work, a wait, or downtime. One with no `endedAt` is still going on. */
export interface Span {
  /** A `probe` is a request that looks for what a provider has refused. `child` is a call's wait for a subagent that waits. */
  readonly kind: "request" | "summary" | "probe" | "tool" | "subagent" | Wait["kind"] | "downtime";
  /** Its model, tool, sleep, signal or quota, if it has one. */
  readonly name: string;
  readonly startedAt: number;
  readonly endedAt?: number;
  readonly error?: string;
  readonly tokens?: number;
  readonly costUsd?: number;
  /** The tokens that the cost leaves out, if any have no price. */
  readonly unpricedTokens?: number;
  /** Of a request's model. */
  readonly provider?: string;
  /** The request went to a fallback, in place of this `provider/id`. */
  readonly inPlaceOf?: string;
  /** The call that it is part of. A call that waits or is replayed has several spans. */
  readonly invocationId?: string;
  /** Its tool was entered again: when a wait was over, or after its process had stopped. */
  readonly again?: "wake" | "replay";
  /** Its process stopped while it ran, so it ends at the last sign of life. Of downtime: it cut such a span off. */
  readonly recovered?: boolean;
  /** Format 1 did not store when a replay began, so its time lies within the downtime before it. */
  readonly untimed?: true;
  /** The call may or may not have had its effect. */
  readonly unknownOutcome?: true;
  /** On a call's first span: the runs that it started. */
  readonly subagents?: readonly Subagent[];
  /** When time ends the wait, or would have. */
  readonly until?: number;
  readonly decision?: ApprovalDecision["decision"];
  /** Who decided an approval, or gave an external call its result. */
  readonly by?: string;
}
