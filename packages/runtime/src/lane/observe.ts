import {
  HarnessFault,
  type LaneSnapshot,
  type LaneState,
  laneSnapshot,
  type OperationHeader,
  type OperationProgress,
  type OperationState,
  operationProgress,
  operationStatus,
  type ParentCall,
  type StatusInfo,
} from "@keelson/core/internal";
import { type Context, frozen } from "@keelson/session";
import { type Watch, Watcher } from "../events/watcher.ts";
import type { Hub } from "../hub.ts";
import { classified, configurationOf, registryOf } from "./configuration.ts";
import { childrenOf } from "./family.ts";
import type { LaneKernel } from "./kernel.ts";

/** A lane at a glance. */
export interface LaneInfo {
  readonly name: string;
  readonly tipId: string | null;
  /** A run with a `parent` works for a tool call, and resuming that call's lane resumes it. */
  readonly operation: (OperationHeader & StatusInfo & { readonly parent?: ParentCall }) | null;
}

const RUNNING: OperationProgress = Object.freeze({ status: "running" });

/** This is asked after every commit, and nearly always there is nothing to wait for. */
function justRuns(state: OperationState, hub: Hub): boolean {
  if (state.control.status !== "running" || "notBefore" in state || "handle" in state) return false;
  return (
    state.at !== "tools" ||
    (hub.delegated.size === 0 && state.batch.calls.every(({ status }) => status !== "awaiting_approval"))
  );
}

/** The progress of the operation in `state`, as this process sees it now. */
export function currentProgress(lane: LaneKernel, state: LaneState): OperationProgress | null {
  const { hub, drive } = lane;
  if (
    drive &&
    drive.operationId === state.operation?.meta.id &&
    !drive.action &&
    justRuns(state.operation.state, hub)
  )
    return RUNNING;
  const operation = classified(lane, state);
  if (!operation) return null;
  const now = hub.clock.now();
  const driven = drive?.operationId === operation.meta.id;
  return operationProgress(operation.state, operationStatus(operation, registryOf(lane), now, driven), {
    now,
    action: drive?.action,
    children: (id) =>
      childrenOf(hub, lane.name, id).flatMap((child) => currentProgress(child, child.state) ?? []),
  });
}

/** Reads memory only. */
export function laneInfo(lane: LaneKernel): LaneInfo {
  const { name, tipId, operation } = lane.state;
  const progress = currentProgress(lane, lane.state);
  if (!operation || !progress) return frozen({ name, tipId, operation: null });
  const { id, kind, startedAt, parent } = operation.meta;
  const status = { status: progress.status, missing: progress.missing } as StatusInfo;
  return frozen({ name, tipId, operation: { id, kind, startedAt, parent, ...status } });
}

/** Reads memory only. */
export function watchLane(lane: LaneKernel, context: Context): Watch {
  return new Watcher(lane.hub.bus, (cause) => snapshotOf(lane, cause)).open(lane.name, context);
}

function snapshotOf(lane: LaneKernel, context: Context): LaneSnapshot {
  // Time alone can change a status. Earlier watchers hear of that before this one sees it.
  void lane.hub.bus.emitBatch(lane.progressEvents(), context);
  const progress = lane.progress ?? currentProgress(lane, lane.state);
  const snapshot = laneSnapshot(lane, configurationOf(lane), progress);
  return lane.hub.stopped instanceof HarnessFault ? frozen({ ...snapshot, faulted: true }) : snapshot;
}
