// An abort for a host that may apply a command twice. The host first stores an aim, which names all that the abort is
// to stop. Every attempt stops only that and reads its reply off that, so a repeat does and says what the first did.
//
// Until it is stopped, what is aimed at goes on: a run starts a subagent, and a subagent wakes a run. These share its
// budget, which tells them from later work. An attempt that finds one changes nothing, and the host aims again. No
// attempt can find one after another has committed, since what is stopped starts nothing and wakes nobody.
import {
  type BackgroundSubagent,
  budgetKey,
  cancelOperation,
  type Draft,
  holdReports,
  meetsIfActor,
  ownBudgetKey,
} from "@keelson/core/internal";
import { type Context, err, frozen, MAIN_LANE, ok, type Result } from "@keelson/session";
import { commit, commitDurably } from "../commit/committer.ts";
import type { Shared } from "../commit/live-lane.ts";
import { closeGate } from "../drive/claim.ts";
import { ActorMismatch, NothingToAbort, OperationMismatch } from "../errors.ts";
import type { AbortRequest, AbortTarget } from "./abort.ts";
import { acquireLane, attached } from "./attach.ts";
import type { AgentHarness } from "./harness.ts";

/** What an abort is to stop, as plain JSON. */
export interface AbortAim {
  readonly runId?: string;
  readonly background?: readonly BackgroundSubagent[];
  /** The budgets of these, and of the reports that were queued. */
  readonly budgets?: readonly string[];
  /** All that was at work was another actor's. */
  readonly isForeign?: boolean;
}

type Target = AbortTarget & { readonly lane?: string };

/** Finds what `requestAbort` would stop now. An earlier aim is kept, or moved on to the work that has come of it. */
export async function aimAbort(
  harness: AgentHarness,
  target: Target,
  earlier: AbortAim | undefined,
  context: Context,
): Promise<AbortAim> {
  return commit(await laneOf(harness, target, context), context, (tx) => {
    if (!earlier) return firstAim(tx, target);
    const found = workOf(tx, target, earlier);
    return covers(earlier, found) ? earlier : { ...found, budgets: budgetsOf(earlier) };
  });
}

/** Stops what is aimed at, in one commit. Gives undefined, and changes nothing, if the aim has to be moved on first. */
export async function abortAimed(
  harness: AgentHarness,
  target: Target,
  aim: AbortAim,
  context: Context,
): Promise<Result<AbortRequest, ActorMismatch | NothingToAbort | OperationMismatch> | undefined> {
  const lane = await laneOf(harness, target, context);
  const stopped = await commitDurably(lane, context, (tx) => {
    const found = workOf(tx, target, aim);
    if (!covers(aim, found)) return undefined;
    if (found.runId) closeGate(lane, found.runId);
    const drained = found.runId ? cancelOperation(tx) : undefined;
    const ids = found.background.map(({ id }) => id);
    for (const child of tx.backgroundRuns())
      if (ids.includes(child.operation.meta.id)) cancelOperation(child);
    if (!target.keepBackground && (drained || ids.length > 0))
      holdReports(tx, target.ifActor, budgetsOf(aim));
    return { drained, ids };
  });
  if (!stopped) return undefined;

  // What an earlier attempt has stopped may have wound down since.
  const ended = aim.runId && !stopped.drained ? await harness.getResult(aim.runId) : undefined;
  const drained = ended?.kind === "aborted" ? ended.drained : stopped.drained;
  const background = [];
  for (const child of aim.background ?? [])
    if (stopped.ids.includes(child.id) || (await harness.getResult(child.id))?.kind === "aborted")
      background.push(child);
  const operationId = drained ? aim.runId : background[0]?.id;
  if (operationId === undefined) return err(refusalOf(lane.name, target, aim));
  return ok(
    frozen({
      operationId,
      drained: drained ?? { steer: [], followUp: [] },
      background: background.length > 0 ? background : undefined,
    }),
  );
}

function firstAim(draft: Draft, { operationId, keepBackground, ifActor }: Target): AbortAim {
  const { operation, inbox, background = [] } = draft.state;
  if (operationId !== undefined && operationId !== operation?.meta.id) return {};
  const run = operation && meetsIfActor(operation.meta, ifActor) ? operation : undefined;
  const all = keepBackground ? [] : draft.backgroundRuns().map((child) => child.operation.meta);
  const children = all.filter((meta) => meetsIfActor(meta, ifActor));
  if (!run && children.length === 0) return { isForeign: Boolean(operation) || all.length > 0 };
  const budgets = [
    run && budgetKey(run),
    ...children.map((meta) => meta.background?.budget),
    ...inbox.map(({ budget }) => budget),
  ];
  return {
    runId: run?.meta.id,
    background: background.filter(({ id }) => children.some((meta) => meta.id === id)),
    budgets: [...new Set(budgets)].filter((key) => key !== undefined),
  };
}

/** What is open of an aim, and of the work that has come of it. */
function workOf(draft: Draft, { operationId, keepBackground, ifActor }: Target, aim: AbortAim) {
  const { operation, background = [] } = draft.state;
  const budgets: (string | undefined)[] = keepBackground ? [] : budgetsOf(aim);
  const isWoken = operationId === undefined && budgets.includes(operation?.state.tally.budget);
  const isMeant = operation && (operation.meta.id === aim.runId || isWoken);
  // An abort that names an operation stops nothing more once that has ended.
  const isLate = operationId !== undefined && operationId !== operation?.meta.id;
  const ids = draft.backgroundRuns().flatMap(({ operation: { meta, state } }) => {
    const isStopped = state.control.status === "cancel_requested" && state.control.cause !== "timeout";
    const isOwn = budgets.includes(meta.background?.budget) && meetsIfActor(meta, ifActor);
    return isOwn && (isStopped || !isLate) ? meta.id : [];
  });
  return {
    runId: isMeant && meetsIfActor(operation.meta, ifActor) ? operation.meta.id : undefined,
    background: background.filter(({ id }) => ids.includes(id)),
  };
}

function covers(aim: AbortAim, { runId = aim.runId, background = [] }: AbortAim): boolean {
  return (
    runId === aim.runId && background.every(({ id }) => aim.background?.some((child) => child.id === id))
  );
}

/** A woken run gets a budget of its own when a caller's message joins it. */
function budgetsOf({ runId, budgets = [] }: AbortAim): string[] {
  return [...new Set(runId ? [...budgets, ownBudgetKey(runId)] : budgets)];
}

function refusalOf(lane: string, { operationId }: Target, { isForeign }: AbortAim) {
  if (isForeign) return new ActorMismatch(lane);
  return operationId === undefined ? new NothingToAbort(lane) : new OperationMismatch(lane, operationId);
}

function laneOf({ session }: AgentHarness, { lane = MAIN_LANE }: Target, context: Context) {
  return acquireLane(attached.get(session) as Shared, lane, {}, context);
}
