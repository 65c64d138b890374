import {
  dueAt,
  HarnessFault,
  type LaneSnapshot,
  laneSnapshot,
  type OperationHeader,
  type OperationStatus,
  type ParentCall,
  type StatusInfo,
  type Wait,
} from "@keelson/core/internal";
import {
  type Context,
  compareKeys,
  frozen,
  type LaneHead,
  laneHead,
  MAIN_LANE,
  type Scanned,
  type Session,
} from "@keelson/session";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { type Watch, Watcher } from "../events/watcher.ts";
import { attached } from "./attach.ts";

/** An open operation at a glance. One with a `parent` works for a tool call, and resuming that call's lane resumes it. */
export type CurrentOperationInfo = OperationHeader & StatusInfo & { readonly parent?: ParentCall };

/** A lane at a glance. */
export interface LaneInfo {
  readonly name: string;
  readonly tipId: string | null;
  readonly operation: CurrentOperationInfo | null;
}

/** An open operation that works for no call, as a host needs to know it. */
export interface OpenRun {
  readonly lane: string;
  readonly operationId: string;
  readonly status: OperationStatus;
  readonly waits: readonly Wait[];
  /** From when it or a subagent of it can move: 0 for at once, or undefined if only a command can move it. */
  readonly dueAt: number | undefined;
}

/** The stored lanes of each harness, as they were when it first asked. One that is not in memory cannot have changed. */
const storedLanes = new WeakMap<Shared, Promise<Scanned<LaneHead>[]>>();

/** Reads memory only. */
export function laneInfo(lane: LiveLane): LaneInfo {
  const { name, tipId, operation } = lane.state;
  const progress = lane.currentProgress();
  if (!operation || !progress) return frozen({ name, tipId, operation: null });
  const { id, kind, startedAt, parent } = operation.meta;
  const status = { status: progress.status, missing: progress.missing } as StatusInfo;
  return frozen({ name, tipId, operation: { id, kind, startedAt, parent, ...status } });
}

/** Gives a function that lists every lane from memory: `main`, then the others by name. */
export async function laneLister(shared: Shared, context: Context): Promise<() => LaneInfo[]> {
  const reading = storedLanes.get(shared) ?? shared.session.scanValues(laneHead(""), context);
  storedLanes.set(shared, reading);
  const heads = await reading.catch((error: unknown) => {
    storedLanes.delete(shared);
    throw error;
  });
  const stored = heads.map(({ key, value }) =>
    frozen({ name: key, tipId: value?.tipId ?? null, operation: null }),
  );
  const rank = ({ name }: LaneInfo) => (name === MAIN_LANE ? "" : name);
  return () =>
    [
      ...stored.filter(({ name }) => !shared.lanes.has(name)),
      ...[...shared.lanes.values()].map(laneInfo),
    ].sort((a, b) => compareKeys(rank(a), rank(b)));
}

/**
 * The operations that a host has to drive, from memory. A subagent's is resumed by the call that it works for.
 * @throws What stopped the harness, if it has stopped.
 */
export function openRuns(harness: { readonly session: Session }): OpenRun[] {
  const shared = attached.get(harness.session) as Shared;
  if (shared.stopped) throw shared.stopped;
  return [...shared.lanes.values()].flatMap((lane) => {
    const operation = lane.classified();
    const progress = lane.ancestors().length === 0 && lane.currentProgress();
    if (!operation || !progress) return [];
    const { status, waits = [] } = progress;
    return {
      lane: lane.name,
      operationId: operation.meta.id,
      status,
      waits,
      dueAt: dueAt(operation, shared.clock.now()),
    };
  });
}

/** Reads memory only. */
export function watchLane(lane: LiveLane, context: Context): Watch {
  return new Watcher(lane.shared.bus, (cause) => snapshotOf(lane, cause)).open(lane.name, context);
}

function snapshotOf(lane: LiveLane, context: Context): LaneSnapshot {
  // Time alone can change a status. Earlier watchers hear of that before this one sees it.
  void lane.shared.bus.emitBatch(lane.progressEvents(), context);
  const snapshot = laneSnapshot(lane, lane.configuration, lane.progress ?? lane.currentProgress());
  return lane.shared.stopped instanceof HarnessFault ? frozen({ ...snapshot, faulted: true }) : snapshot;
}
