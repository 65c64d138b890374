import type { ModelIdentity } from "@keelson/session";
import { isOverdue } from "./limits.ts";
import { modelName } from "./models.ts";
import type { ClassifiedOperation } from "./state/family.ts";
import { dueAtCheckpoint } from "./state/inbox.ts";
import { nextBatchSteps, type OpenToolCall } from "./state/tool-batch.ts";
import type { MissingIdentityInfo, Suspension } from "./state/wait.ts";
import { approvalsAmong, callWaits, hasPassed, retryLeftMs, waitsOf } from "./waits.ts";

/** What a process must have registered to take an operation's next step. */
export type IdentityRequirement =
  | { readonly kind: "model"; readonly provider: string; readonly modelId: string }
  | { readonly kind: "tools"; readonly names: readonly string[] }
  | null;

/**
 * An open operation, as one process sees it.
 * - `running`: this process is driving it.
 * - `resumable`: `resume` will make progress.
 * - `blocked`: its next step needs a model or tool that is not registered.
 * - `waiting`: only a decision, a result, a signal, the end of a sleep or its turn at a quota can move it.
 * - `aborting`: it was aborted, and has yet to wind down.
 */
export type OperationStatus = "running" | "resumable" | "blocked" | "waiting" | "aborting";

/** A status, with what is missing exactly when it is `blocked`. */
export type StatusInfo =
  | { readonly status: Exclude<OperationStatus, "blocked">; readonly missing?: never }
  | { readonly status: "blocked"; readonly missing: MissingIdentityInfo };

/** What a process has registered. `profile` names the subagent that asks, if one does. */
export interface Registry {
  hasModel(identity: ModelIdentity, profile?: string): boolean;
  hasTool(name: string, profile?: string): boolean;
}

/** For a reader, who cannot tell what a process lacks. */
export const HAS_EVERYTHING: Registry = { hasModel: () => true, hasTool: () => true };

/** Which waits a drive may go through. It suspends at any other. */
export interface DrivePermissions {
  /** Whether to sleep through a retry wait. A short one is within `retry.maxDelayMs` and `retry.maxAttempts`. */
  readonly retryWait: "never" | "short" | "always";
  readonly pollDeferred: boolean;
  /**
   * A drive runs a call that waits for a child once. After that, the call runs only when the child can move. Whoever only asks for
   * a status leaves this out.
   */
  hasRun?(invocationId: string): boolean;
}

/** What `resume` may do. */
export const RESUME: DrivePermissions = { retryWait: "short", pollDeferred: true };

/** The model or tools that `resume` needs for its very next step at time `now`, or null if it needs none. */
export function nextResumeIdentityRequirement(
  operation: ClassifiedOperation,
  now: number,
): IdentityRequirement {
  const { meta, state, configuration, inbox } = operation;
  if (state.control.status === "cancel_requested") return null;
  switch (state.at) {
    case "starting":
    case "assistant.effect_pending":
    case "summary.deciding":
    case "summary.effect_pending":
    case "navigation.ready_to_commit":
      return null;
    case "checkpoint":
      if (state.next === "finish" || dueAtCheckpoint(inbox, meta, state).length > 0) return null;
      return { kind: "model", ...configuration.model };
    case "assistant.retry_wait":
    case "summary.retry_wait":
      return retryLeftMs(state, now) > 0 ? null : { kind: "model", ...state.capture.model };
    case "assistant.ready":
    case "summary.ready":
    case "deferred.suspended":
    case "deferred.effect_pending":
      return { kind: "model", ...state.capture.model };
    case "tools": {
      const { activeToolNames } = state.capture;
      const { place, refuse, run } = nextBatchSteps(state.batch, activeToolNames, now);
      if (place || refuse.length > 0 || run.length === 0) return null;
      const needed = new Set(run.map((call) => call.toolName));
      return { kind: "tools", names: activeToolNames.filter((name) => needed.has(name)) };
    }
  }
}

/**
 * An operation's status in a process with this registry: what `resume` would meet, there or in a subagent.
 * @param driven Whether that process is driving it.
 */
export function operationStatus(
  operation: ClassifiedOperation,
  registry: Registry,
  now: number,
  driven = false,
): StatusInfo {
  if (operation.state.control.status === "cancel_requested") return { status: "aborting" };
  if (driven) return { status: "running" };
  const suspension = suspensionOf(operation, registry, now, RESUME);
  if (suspension?.reason === "missing_identities") return { status: "blocked", missing: suspension.missing };
  return { status: suspension && isWaiting(suspension) ? "waiting" : "resumable" };
}

/** Why a drive with no effect under way cannot take the operation's next step, if it cannot. */
export function suspensionOf(
  operation: ClassifiedOperation,
  registry: Registry,
  now: number,
  permissions: DrivePermissions,
): Suspension | undefined {
  const { state } = operation;
  if (state.control.status === "cancel_requested") return undefined;
  if (isOverdue(operation, now)) return undefined;
  if ("handle" in state && !permissions.pollDeferred) return { reason: "deferred", handle: state.handle };
  const missing = missingIdentities(operation, registry, now);
  if (missing) return { reason: "missing_identities", missing };
  if ("notBefore" in state) {
    if (state.quota)
      return retryLeftMs(state, now) > 0 ? { reason: "waiting", waits: waitsOf(operation) } : undefined;
    const { attempt, notBefore, giveUpAt, capture } = state;
    const { maxAttempts, maxDelayMs } = capture.retry;
    const isLong = giveUpAt !== undefined && attempt > maxAttempts;
    const patienceMs = { never: 0, short: isLong ? 0 : maxDelayMs, always: Number.POSITIVE_INFINITY };
    if (retryLeftMs(state, now) <= patienceMs[permissions.retryWait]) return undefined;
    return { reason: "retry", attempt, nextAttemptAt: notBefore, ...(isLong && { giveUpAt }) };
  }
  if (state.at !== "tools") return undefined;

  const { place, refuse, run } = nextBatchSteps(state.batch, state.capture.activeToolNames, now);
  if (place || refuse.length > 0) return undefined;
  const suspensions: Suspension[] = [];
  for (const call of run) {
    const suspension = callSuspension(operation, call, registry, now, permissions);
    if (!suspension) return undefined;
    suspensions.push(suspension);
  }
  return foremost(operation, suspensions);
}

/** Why running a call again would get nowhere, if it would. */
export function callSuspension(
  operation: ClassifiedOperation,
  call: OpenToolCall,
  registry: Registry,
  now: number,
  { retryWait, hasRun }: DrivePermissions,
): Suspension | undefined {
  if (call.status !== "effect_pending") return undefined;
  if (call.waits) {
    const waits = callWaits(call);
    return waits.length > 0 && !hasPassed(waits, now) ? { reason: "waiting", waits } : undefined;
  }
  const children = operation.children?.[call.invocationId];
  if (!children) return undefined;
  const again = hasRun?.(call.invocationId) === true;
  // Running it would resume its runs, which polls once and sits through a short retry wait at most.
  const below: DrivePermissions = {
    retryWait: again || retryWait === "never" ? "never" : "short",
    pollDeferred: !again,
    hasRun: hasRun && (() => again),
  };
  const suspensions = children.map((child) => suspensionOf(child, registry, now, below));
  const why = suspensions.every((each) => each !== undefined) ? foremost(operation, suspensions) : undefined;
  // A call that was cut off before it stored its wait may have had a time of its own, so a drive asks it again.
  return call.wait || !hasRun || why?.reason === "missing_identities" ? why : undefined;
}

/** What needs a retry, a poll or a deploy comes first, since whoever ends any other wait resumes the lane anyway. */
function foremost(operation: ClassifiedOperation, suspensions: readonly Suspension[]): Suspension {
  const retries = suspensions.filter((why) => why.reason === "retry");
  const other =
    retries.sort((a, b) => a.nextAttemptAt - b.nextAttemptAt)[0] ??
    suspensions.find((why) => !isWaiting(why));
  if (other) return other;
  const waits = waitsOf(operation);
  const approvals = approvalsAmong(waits);
  return approvals.length > 0 ? { reason: "approval", approvals } : { reason: "waiting", waits };
}

function isWaiting({ reason }: Suspension): boolean {
  return reason === "approval" || reason === "waiting";
}

function missingIdentities(
  operation: ClassifiedOperation,
  registry: Registry,
  now: number,
): MissingIdentityInfo | undefined {
  const requirement = nextResumeIdentityRequirement(operation, now);
  if (requirement === null) return undefined;
  if (requirement.kind === "model") {
    const identity = { provider: requirement.provider, modelId: requirement.modelId };
    return registry.hasModel(identity, operation.profile)
      ? undefined
      : { tools: [], model: modelName(identity) };
  }
  const tools = requirement.names.filter((name) => !registry.hasTool(name, operation.profile));
  return tools.length > 0 ? { tools } : undefined;
}
