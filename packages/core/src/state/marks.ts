// A run's entries say what was asked and answered, but not what happened in between. Marks say that: each is a small
// value, written by a commit that happens anyway and kept for good. Nothing is decided by them. Only a timeline reads
// them, and a turn in which nothing waits or fails writes none.
import { type Usage, unpricedIn } from "@keelson/session";
import type { OperationResult } from "./outcome.ts";
import type { Wait } from "./wait.ts";

/** A wait, as much of it as a timeline shows. */
interface MarkedWait {
  readonly kind: Wait["kind"];
  /** Of its sleep, its signal or its quota, or else of its tool. */
  readonly name: string;
  readonly until?: number;
}

/** A drive has taken up an operation that could have moved earlier. */
export interface Pickup {
  readonly kind: "pickup";
  readonly at: number;
  /** The last time that its state tells of. Its entries and marks up to `afterSeq` may tell of a later one. */
  readonly since: number;
  readonly afterSeq: number;
  /** A request or a tool was under way, so its process has stopped. */
  readonly lost?: true;
}

/** What a mark says. */
export type MarkBody =
  /** The operation begins to wait, until its next request. */
  | ({ readonly kind: "retry" | "quota" } & Omit<MarkedWait, "kind">)
  /** All that a call waits for from now on. */
  | { readonly kind: "waits"; readonly invocationId: string; readonly waits: readonly MarkedWait[] }
  /** A call's tool is entered again: after a wait, or as a replay. One that format 1 only implies is `untimed`. */
  | { readonly kind: "entry"; readonly invocationId: string; readonly replay?: true; readonly untimed?: true }
  /** The next request goes to a fallback, in place of the model `name`. */
  | { readonly kind: "fallback"; readonly name: string }
  | UnstoredRequest;

/** A request has ended, and leaves no response in the history. */
export interface UnstoredRequest {
  readonly kind: "request" | "probe" | "summary";
  readonly provider?: string;
  readonly model?: string;
  readonly startedAt: number;
  readonly error?: string;
  readonly recovered?: true;
  readonly tokens?: number;
  readonly costUsd?: number;
}

/** A mark as it is stored. */
export type Mark = (MarkBody & { readonly at: number }) | Pickup;

/** Links a subagent's run to the call that started it, for good. */
export interface Delegation {
  /** The name of the call's tool. */
  readonly name: string;
  /** The start of its prompt, which is the entry `taskId`. */
  readonly task: string;
  readonly taskId?: string;
  readonly lane: string;
  readonly invocationId: string;
  readonly parent: { readonly lane: string; readonly runId: string };
  readonly background?: true;
  readonly startedAt: number;
}

/** How a subagent's run ended. Its result can be large, and a list of a thousand needs only this. */
export interface DelegationEnd {
  readonly status: OperationResult["kind"];
  readonly endedAt: number;
  readonly tokens: number;
  readonly costUsd: number;
  /** The tokens that the cost leaves out, if any have no price. */
  readonly unpricedTokens?: number;
}

const ERROR_CHARS = 300;

/** The start of an error. It is a copy, so that it does not keep the whole alive. */
export function briefError(error: string): string {
  return structuredClone(error.slice(0, ERROR_CHARS).toWellFormed());
}

/** The two figures of a usage that are shown. */
export function spendOf({ totalTokens, cost }: Usage): Pick<DelegationEnd, "tokens" | "costUsd"> {
  return { tokens: totalTokens, costUsd: cost.total };
}

/** The figures of a tally, a stored result or a row of the ledger, which know what has no price. */
export function spendIn(spent: { readonly usage: Usage; readonly unpricedTokens?: number }) {
  return { ...spendOf(spent.usage), unpricedTokens: unpricedIn(spent) || undefined };
}
