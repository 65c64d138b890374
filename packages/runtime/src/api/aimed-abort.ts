// An abort for a host that may apply a command twice. The host first stores an aim, which names all that the abort is
// to stop. Every attempt stops only that and reads its reply off that, so a repeat does and says what the first did.
//
// Until it is stopped, what is aimed at goes on: a run starts a subagent, and a subagent wakes a run. These share its
// budget, which tells them from later work. An attempt that finds one changes nothing, and the host aims again. That
// ends, since each new aim takes a new run or subagent, and those take turns out of the budget. No attempt can find one
// after another has committed, since what is stopped starts nothing and wakes nobody.
import {
  type BackgroundSubagent,
  backgroundIn,
  budgetKey,
  cancelBackground,
  cancelOperation,
  type Draft,
  meetsIfActor,
  ownBudgetKey,
} from "@keelson/core/internal";
import { type Context, err, MAIN_LANE, ok, type Result } from "@keelson/session";
import { commit, commitDurably } from "../commit/committer.ts";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { closeGate } from "../drive/claim.ts";
import { ActorMismatch, NothingToAbort, OperationMismatch } from "../errors.ts";
import { type AbortRequest, type AbortTarget, abortRequestOf } from "./abort.ts";
import { acquireLane, attached } from "./attach.ts";
import type { AgentHarness } from "./harness.ts";
import { namesLeftRun, startSent } from "./stand-in.ts";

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
  const lane = await laneOf(harness, target, context);
  const isLeft = !earlier && (await namesLeftRun(harness, lane.name, target, context));
  return commit(lane, context, (tx) => {
    if (!earlier) return firstAim(tx, target, isLeft);
    const found = workOf(tx, target, earlier);
    if (covers(earlier, found)) return earlier;
    const added = found.background.filter((child) => !lists(earlier.background, child));
    return {
      runId: found.runId ?? earlier.runId,
      background: [...(earlier.background ?? []), ...added],
      budgets: budgetsOf(earlier),
    };
  });
}

/** Stops what is aimed at, in one commit. Gives undefined, and changes nothing, if the aim has to be moved on first. */
export async function abortAimed(
  harness: AgentHarness,
  target: Target,
  aim: AbortAim,
  context: Context,
): Promise<Result<AbortRequest, ActorMismatch | NothingToAbort | OperationMismatch> | undefined> {
  const { operationId, keepBackground, ifActor } = target;
  const shared = attached.get(harness.session) as Shared;
  shared.admit(context);
  const lane = shared.lanes.get(target.lane ?? MAIN_LANE) ?? (await laneOf(harness, target, context));
  const closesEarly = canCloseGate(lane, target, aim);
  if (closesEarly) closeGate(lane, aim.runId);
  else if (aim.runId && (await namesLeftRun(harness, lane.name, target, context)))
    await startSent(harness, lane.name);
  const stopped = await commitDurably(lane, context, (tx) => {
    const found = workOf(tx, target, aim);
    // A drive whose gate is closed waits for this commit, whatever else has turned up.
    if (!covers(aim, found) && !(closesEarly && found.runId === aim.runId)) return undefined;
    closeGate(lane, found.runId);
    const drained = found.runId ? cancelOperation(tx) : undefined;
    if (!keepBackground && !isLate(tx, target) && (drained || found.background.length > 0))
      cancelBackground(tx, { ifActor, budgets: budgetsOf(aim) });
    return { drained, background: found.background };
  });
  if (!stopped) return undefined;

  // What an earlier attempt has stopped may have wound down since.
  const ended = aim.runId && !stopped.drained ? await harness.getResult(aim.runId) : undefined;
  const drained = ended && ended.kind === "aborted" ? ended.drained : stopped.drained;
  const run = aim.runId && drained ? { id: aim.runId, drained } : undefined;
  const background = [];
  for (const child of aim.background ?? [])
    if (lists(stopped.background, child) || (await harness.getResult(child.id))?.kind === "aborted")
      background.push(child);
  // If the run that it names has ended by itself, it was somebody else who stopped these.
  const isMissed = operationId !== undefined && aim.runId !== undefined && !run;
  const request = isMissed ? undefined : abortRequestOf(run, background);
  return request ? ok(request) : err(refusalOf(lane.name, target, aim));
}

/**
 * Whether the gate can close before the abort has its turn on the line, as it does in `requestAbort`. A gate never
 * opens again, so this attempt must be sure to commit: the run has no subagent that the aim lacks, and is starting none.
 */
function canCloseGate(lane: LiveLane, { keepBackground, ifActor }: Target, aim: AbortAim): boolean {
  const { operation, background = [] } = lane.state;
  if (!operation || operation.meta.id !== aim.runId || !meetsIfActor(operation.meta, ifActor)) return false;
  if (keepBackground) return true;
  const isStarting =
    operation.state.at === "tools" &&
    operation.state.batch.calls.some(
      (call) => call.status === "effect_pending" && lane.agent?.tools.get(call.toolName)?.tool.companions,
    );
  const isKnown = (child: BackgroundSubagent) =>
    lists(aim.background, child) ||
    !meetsIfActor(lane.shared.lanes.get(child.lane)?.state.operation?.meta ?? operation.meta, ifActor);
  return !isStarting && background.every(isKnown);
}

function firstAim(draft: Draft, target: Target, isLeft: boolean): AbortAim {
  if (!isLeft && isLate(draft, target)) return {};
  const { operationId, keepBackground, ifActor } = target;
  const { operation, inbox } = draft.state;
  const run = operation && meetsIfActor(operation.meta, ifActor) ? operation : undefined;
  const runId = isLeft ? operationId : run?.meta.id;
  const background = keepBackground ? [] : backgroundIn(draft, { ifActor });
  if (!runId && background.length === 0)
    return { isForeign: Boolean(operation || (!keepBackground && draft.state.background)) };
  const budgets = [
    run && budgetKey(run),
    ...background.map(({ lane }) => draft.onLane(lane).operation.meta.background?.budget),
    ...inbox.map(({ budget }) => budget),
  ];
  return { runId, background, budgets: [...new Set(budgets)].filter((key) => key !== undefined) };
}

/** What is open of an aim, and of the work that has come of it. */
function workOf(draft: Draft, target: Target, aim: AbortAim) {
  const { operationId, keepBackground, ifActor } = target;
  const { operation } = draft.state;
  const budgets = keepBackground ? [] : budgetsOf(aim);
  const isWoken = operationId === undefined && budgets.some((key) => key === operation?.state.tally.budget);
  const isMeant = operation && (operation.meta.id === aim.runId || isWoken);
  const isStopped = ({ lane }: BackgroundSubagent) => {
    const { control } = draft.onLane(lane).operation.state;
    return control.status === "cancel_requested" && control.cause !== "timeout";
  };
  const background = backgroundIn(draft, { ifActor, budgets });
  return {
    runId: isMeant && meetsIfActor(operation.meta, ifActor) ? operation.meta.id : undefined,
    background: isLate(draft, target) ? background.filter(isStopped) : background,
  };
}

/** An abort that names an operation stops nothing more once that has ended. */
function isLate({ state }: Draft, { operationId }: Target): boolean {
  return operationId !== undefined && operationId !== state.operation?.meta.id;
}

function covers(aim: AbortAim, { runId = aim.runId, background = [] }: AbortAim): boolean {
  return runId === aim.runId && background.every((child) => lists(aim.background, child));
}

function lists(subagents: AbortAim["background"], { id }: BackgroundSubagent): boolean {
  return subagents?.some((child) => child.id === id) ?? false;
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
