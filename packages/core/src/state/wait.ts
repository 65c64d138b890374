import type { DeferredHandle, JsonObject } from "@keelson/session";

/** A provider, a policy or a tool can name a later time for a wait to end, but no `Date` can show it. */
export const LAST_DATE = 8.64e15;

/** What a lane needs and this process has not registered. */
export interface MissingIdentityInfo {
  readonly tools: readonly string[];
  /** As `provider/id`. */
  readonly model?: string;
}

/** A tool call that waits for a decision. Exactly these arguments will run. */
export interface PendingApproval {
  readonly invocationId: string;
  readonly toolName: string;
  readonly args: JsonObject;
  /** When it will be denied if nobody has decided. */
  readonly expiresAt?: number;
  /** Set if it asks again because the tool's schema refused the last answer's edit, and says why. */
  readonly editError?: string;
}

/** Why an open operation cannot go on for now. */
export type Suspension =
  | { readonly reason: "deferred"; readonly handle: DeferredHandle }
  | { readonly reason: "missing_identities"; readonly missing: MissingIdentityInfo }
  /** It has `giveUpAt` if it is an outage's length that suspends the operation. */
  | {
      readonly reason: "retry";
      readonly attempt: number;
      readonly nextAttemptAt: number;
      readonly giveUpAt?: number;
    }
  | { readonly reason: "approval"; readonly approvals: readonly PendingApproval[] }
  /** For a time, a signal, a quota or an external tool's result, and for no approval. */
  | { readonly reason: "waiting"; readonly waits: readonly Wait[] };

/** Which attempt comes next, and which is the last. */
export interface RetryCount {
  readonly attempt: number;
  /** The policy's. `attempt` passes it if some did not count, as those of an outage do not. */
  readonly maxAttempts: number;
  /** Set once an outage has passed `maxAttempts`, or this wait `maxDelayMs`: when the attempts end. */
  readonly giveUpAt?: number;
}

/** Something that an open operation waits for. */
export type Wait = {
  /** When time alone ends the wait, if it does. */
  readonly until?: number;
  /** The lane of the subagent that waits. It is absent from an operation's own waits. */
  readonly lane?: string;
} & (
  | ({ readonly kind: "retry"; readonly until: number } & RetryCount)
  /** `until` is the earliest that its turn can come. */
  | { readonly kind: "quota"; readonly key: string; readonly until: number }
  /** `until` is when a host polls next. */
  | {
      readonly kind: "deferred";
      readonly until: number;
      readonly handle: DeferredHandle;
      readonly poll: number;
    }
  | {
      readonly kind: "approval";
      readonly invocationId: string;
      readonly toolName: string;
      readonly args: JsonObject;
      readonly editError?: string;
    }
  | { readonly kind: "sleep"; readonly invocationId: string; readonly name: string; readonly until: number }
  | { readonly kind: "signal"; readonly invocationId: string; readonly name: string }
  | {
      readonly kind: "external";
      readonly invocationId: string;
      readonly toolName: string;
      readonly args: JsonObject;
      /** The person who is chatting may answer it. */
      readonly client?: true;
    }
  | ({ readonly invocationId: string } & CallWait)
);

/** A call's wait for the run on `lane` that works for it. */
export interface CallWait {
  readonly kind: "child";
  readonly lane: string;
}

/** A wait that somebody outside has to answer: an approval, or a call of an external tool. */
export type Question = Extract<Wait, { readonly kind: "approval" | "external" }>;

/** Whether a wait is one that `onWait` is told of. */
export function isQuestion(wait: Wait): wait is Question {
  return wait.kind === "approval" || wait.kind === "external";
}

/** One call can ask twice: for an approval, and then for its result. */
export function questionId({ kind, invocationId }: Pick<Question, "kind" | "invocationId">): string {
  return `${kind}/${invocationId}`;
}
