import type { ModelIdentity } from "@keelson/session";
import { modelName } from "./models.ts";
import { dueAtCheckpoint, type InboxItem } from "./state/inbox.ts";
import type { Operation } from "./state/operation.ts";
import type { MissingIdentityInfo } from "./state/outcome.ts";
import type { LaneConfiguration } from "./state/settings.ts";
import { nextBatchSteps } from "./state/tool-batch.ts";

/** An open operation, with the parts of its lane that decide its next step. */
export interface ClassifiedOperation extends Operation {
  readonly configuration: LaneConfiguration;
  readonly inbox: readonly InboxItem[];
}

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
 * - `waiting`: only an approval can move it.
 * - `aborting`: it was aborted, and has yet to wind down.
 */
export type OperationStatus = "running" | "resumable" | "blocked" | "waiting" | "aborting";

/** A status, with what is missing exactly when it is `blocked`. */
export type StatusInfo =
  | { readonly status: Exclude<OperationStatus, "blocked">; readonly missing?: never }
  | { readonly status: "blocked"; readonly missing: MissingIdentityInfo };

/** What a process has registered. */
export interface Registry {
  hasModel(identity: ModelIdentity): boolean;
  hasTool(name: string): boolean;
}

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
      if (state.next === "finish" || dueAtCheckpoint(inbox, meta.settings, state).length > 0) return null;
      return { kind: "model", ...configuration.model };
    case "assistant.retry_wait":
    case "summary.retry_wait":
      return state.notBefore > now ? null : { kind: "model", ...state.capture.model };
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

/** The part of a requirement that the registry does not meet, if any. */
export function missingIdentities(
  requirement: IdentityRequirement,
  registry: Registry,
): MissingIdentityInfo | undefined {
  if (requirement === null) return undefined;
  if (requirement.kind === "model") {
    const identity = { provider: requirement.provider, modelId: requirement.modelId };
    return registry.hasModel(identity) ? undefined : { tools: [], model: modelName(identity) };
  }
  const tools = requirement.names.filter((name) => !registry.hasTool(name));
  return tools.length > 0 ? { tools } : undefined;
}

/**
 * An operation's status in a process with this registry.
 * @param driven Whether that process is driving it.
 */
export function operationStatus(
  operation: ClassifiedOperation,
  registry: Registry,
  now: number,
  driven = false,
): StatusInfo {
  const { state } = operation;
  if (state.control.status === "cancel_requested") return { status: "aborting" };
  if (driven) return { status: "running" };
  const missing = missingIdentities(nextResumeIdentityRequirement(operation, now), registry);
  if (missing) return { status: "blocked", missing };
  if (state.at === "tools") {
    const { place, refuse, run } = nextBatchSteps(state.batch, state.capture.activeToolNames, now);
    if (!place && refuse.length === 0 && run.length === 0) return { status: "waiting" };
  }
  return { status: "resumable" };
}
