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
import { type Context, compareKeys, frozen, laneHead, MAIN_LANE, type Session } from "@keelson/session";
import { commit } from "../commit/committer.ts";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { type Watch, Watcher } from "../events/watcher.ts";
import { attached } from "./attach.ts";

/** An open operation at a glance. */
export type CurrentOperationInfo = OperationHeader &
  StatusInfo & {
    /** The tool call that it works for. Resuming that call's lane resumes it. */
    readonly parent?: ParentCall;
    /** The lane that it reports to, if it is a background subagent's. */
    readonly reportsTo?: string;
  };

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
  /** The lane that it reports to, if it is a background subagent's. */
  readonly reportsTo: string | undefined;
  /** From when it or a subagent of it can move: 0 for at once, or undefined if only a command can move it. */
  readonly dueAt: number | undefined;
}

/** The one reading of each harness's stored lanes. */
const tipReadings = new WeakMap<Shared, Promise<ReadonlyMap<string, string | null>>>();

/** Reads memory only. */
export function laneInfo(lane: LiveLane): LaneInfo {
  const { name, tipId, operation } = lane.state;
  const progress = lane.currentProgress();
  if (!operation || !progress) return frozen({ name, tipId, operation: null });
  const { id, kind, startedAt, parent, background } = operation.meta;
  const status = { status: progress.status, missing: progress.missing } as StatusInfo;
  return frozen({
    name,
    tipId,
    operation: { id, kind, startedAt, parent, reportsTo: background?.lane, ...status },
  });
}

/** Gives a function that lists every lane from memory: `main`, then the others by name. */
export async function laneLister(shared: Shared, context: Context): Promise<() => LaneInfo[]> {
  const reading = tipReadings.get(shared) ?? readTips(shared, context);
  tipReadings.set(shared, reading);
  const tips = await reading.catch((error: unknown) => {
    tipReadings.delete(shared);
    throw error;
  });
  const rank = ({ name }: LaneInfo) => (name === MAIN_LANE ? "" : name);
  return () =>
    [
      ...[...tips].flatMap(([name, tipId]) =>
        shared.lanes.has(name) ? [] : frozen({ name, tipId, operation: null }),
      ),
      ...[...shared.lanes.values()].map(laneInfo),
    ].sort((a, b) => compareKeys(rank(a), rank(b)));
}

/** A lane changes only in memory, and leaves its tip here when it goes, so that is never older than the store's. */
async function readTips({ restingLanes, session }: Shared, context: Context) {
  const tips = new Map<string, string | null>();
  restingLanes.tips = tips;
  for (const { key, value } of await session.scanValues(laneHead(""), context))
    if (!tips.has(key)) tips.set(key, value?.tipId ?? null);
  return tips;
}

/**
 * The operations that a host has to drive, from memory. A subagent's is resumed by the call that it works for,
 * unless it is in the background.
 * @param only The name of a lane, to look at no other.
 * @throws What stopped the harness, if it has stopped.
 */
export function openRuns(harness: { readonly session: Session }, only?: string): OpenRun[] {
  const shared = attached.get(harness.session) as Shared;
  if (shared.stopped) throw shared.stopped;
  const lanes = only === undefined ? [...shared.lanes.values()] : [shared.lanes.get(only)];
  return lanes.flatMap((lane) => {
    if (!lane) return [];
    const operation = lane.classified();
    const isOwn = operation?.meta.background !== undefined || lane.ancestors().length === 0;
    const progress = isOwn && lane.currentProgress();
    if (!operation || !progress) return [];
    const { status, waits = [] } = progress;
    return {
      lane: lane.name,
      operationId: operation.meta.id,
      status,
      waits,
      reportsTo: operation.meta.background?.lane,
      dueAt: dueAt(operation, shared.clock.now()),
    };
  });
}

/** Reads memory only, unless the lane has shelved its transcript. */
export async function watchLane(lane: LiveLane, context: Context): Promise<Watch> {
  while (lane.isShelved) await commit(lane, context, () => lane.unshelve(context));
  return openWatch(lane, context);
}

/** Apart from `watchLane`, whose closure would keep the context for as long as the watch. */
function openWatch(lane: LiveLane, context: Context): Watch {
  const { bus, restingLanes } = lane.shared;
  const watch = new Watcher(bus, (cause) => snapshotOf(lane, cause)).open(lane.name, context);
  let isCounted = true;
  lane.watchCount++;
  return {
    ...watch,
    unsubscribe() {
      watch.unsubscribe();
      if (isCounted && --lane.watchCount === 0 && !lane.drive) restingLanes.note(lane);
      isCounted = false;
    },
  };
}

function snapshotOf(lane: LiveLane, context: Context): LaneSnapshot {
  // Time alone can change a status. Earlier watchers hear of that before this one sees it.
  void lane.shared.bus.emitBatch(lane.progressEvents(), context);
  const snapshot = laneSnapshot(lane, lane.configuration, lane.progress ?? lane.currentProgress());
  return lane.shared.stopped instanceof HarnessFault ? frozen({ ...snapshot, faulted: true }) : snapshot;
}
