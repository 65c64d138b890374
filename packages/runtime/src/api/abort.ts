import {
  type BackgroundSubagent,
  cancelBackground,
  cancelOperation,
  type Drained,
  meetsIfActor,
  type OperationResult,
  RESUME,
} from "@keelson/core/internal";
import { type Context, checkActor, checkFlags, checkName, checkOptions, frozen } from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { closeGate, driveOperation } from "../drive/claim.ts";
import { ActorMismatch, NothingToAbort, OperationMismatch } from "../errors.ts";
import { acquireLane } from "./attach.ts";
import { refuseDeadlock } from "./refusals.ts";
import { backgroundLanes } from "./resume.ts";

/** The options of `abort`. */
export interface AbortOptions {
  /** Lets the lane's background subagents go on, and report as usual. */
  readonly keepBackground?: boolean;
}

/** What `requestAbort` is to stop. With no `operationId`, that is whatever the lane is doing. */
export interface AbortTarget extends AbortOptions {
  readonly operationId?: string;
  /** Stops only the run and the background subagents of this actor. With null, only those of no actor. */
  readonly ifActor?: string | null;
}

/** An abort that is durable, though what it stops may not have wound down yet. */
export interface AbortRequest {
  /** The lane's operation, or if the lane had none to abort, the first of `background`. */
  readonly operationId: string;
  readonly drained: Drained;
  /** The background subagents that it stops, if there are any. */
  readonly background?: readonly BackgroundSubagent[];
}

/** Closes the effect gate and commits `cancel_requested`, which signals the effects that are running. */
export function requestAbort(lane: LiveLane, target: AbortTarget, context: Context): Promise<AbortRequest> {
  checkOptions(target, "requestAbort", ["operationId", "keepBackground", "ifActor"]);
  const { operationId, keepBackground, ifActor } = checkFlags(target, "keepBackground");
  if (ifActor !== undefined && ifActor !== null) checkActor(ifActor);
  const seen = lane.state.operation?.meta;
  const seenId = operationId === undefined ? seen?.id : checkName(operationId, "operationId");
  if (seen && meetsIfActor(seen, ifActor)) closeGate(lane, seenId);
  return commitDurably(lane, context, (tx) => {
    const open = tx.state.operation?.meta;
    if (operationId !== undefined && operationId !== open?.id)
      throw new OperationMismatch(lane.name, operationId);
    // If the run that the caller saw has ended, the next is spared, unless a subagent that is to be stopped woke it.
    const isWoken = tx.state.operation?.state.tally.budget !== undefined;
    const isMeant = seenId === undefined || open?.id === seenId || (isWoken && !keepBackground);
    const meant = isMeant ? open : undefined;
    const own = meant && meetsIfActor(meant, ifActor) ? meant : undefined;
    const isBusy = Boolean(meant || (!keepBackground && tx.state.background));
    const run = own && { id: own.id, drained: cancelOperation(tx) };
    const request = abortRequestOf(run, keepBackground ? [] : cancelBackground(tx, { ifActor }));
    if (!request) throw isBusy ? new ActorMismatch(lane.name) : new NothingToAbort(lane.name);
    return request;
  });
}

/** The reply of an abort that has stopped these, unless that is nothing. */
export function abortRequestOf(
  run: { readonly id: string; readonly drained: Drained } | undefined,
  background: readonly BackgroundSubagent[],
): AbortRequest | undefined {
  const first = run ?? background[0];
  if (!first) return undefined;
  return frozen({
    operationId: first.id,
    drained: run?.drained ?? { steer: [], followUp: [] },
    background: background.length > 0 ? background : undefined,
  });
}

/** Aborts, and waits until all that it stops has wound down. */
export async function abort(
  lane: LiveLane,
  options: AbortOptions,
  context: Context,
): Promise<OperationResult> {
  checkOptions(options, "abort", ["keepBackground"]);
  if (!options.keepBackground) for (const child of backgroundLanes(lane)) refuseDeadlock(child, "abort");
  const { operationId, background = [] } = await requestAbort(lane, options, context);
  const own = operationId === background[0]?.id ? [] : [{ id: operationId, lane: lane.name }];
  const ends = [...own, ...background].map(async ({ id, lane: name }) => {
    const live = name === lane.name ? lane : await acquireLane(lane.shared, name, {}, context);
    return driveOperation(live, id, { ...RESUME, pollDeferred: false }, context);
  });
  return (await Promise.all(ends))[0] as OperationResult;
}
