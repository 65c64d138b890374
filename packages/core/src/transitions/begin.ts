// The transitions that open an operation on an idle lane. None runs a hook or starts an effect.

import {
  type Attribution,
  attributionOf,
  type Entry,
  type JsonObject,
  type Message,
  type MessageBody,
  write,
  ZERO_USAGE,
} from "@keelson/session";
import type { StartedOperation } from "../observe/events.ts";
import { JUST_BEGUN } from "../observe/progress.ts";
import { type Admission, addresses, type SendRecord } from "../state/addresses.ts";
import { dueAtAcceptance, type InboxItem, needsOwnRun, type RunTerms } from "../state/inbox.ts";
import type {
  BackgroundLink,
  NavigationTarget,
  OperationMeta,
  OperationPhase,
  ParentCall,
  SummaryTask,
  TurnMarks,
} from "../state/operation.ts";
import type { OperationResult } from "../state/outcome.ts";
import type { Limits } from "../state/settings.ts";
import { inheritedBudget } from "./budgets.ts";
import type { Draft } from "./draft.ts";
import { enqueue, firstSent, hasMarkedRun, markSent, takeItems, unmarkSent } from "./inbox.ts";
import { markDelegation } from "./marks.ts";
import { refuseFiles, refuseIfHistoryFull } from "./room.ts";

/** Names an operation that is about to begin, and the request and the actor that asked for it. */
export interface Origin extends Attribution {
  readonly operationId?: string;
  readonly fingerprint?: string;
}

/** A run that is checked and ready to begin. */
export interface RunPlan extends Origin {
  readonly messages: readonly Message[];
  readonly clientData?: JsonObject;
  /** Laid over the lane's. */
  readonly limits?: Partial<Limits>;
  readonly outputSchema?: JsonObject;
  readonly parent?: ParentCall;
  readonly background?: BackgroundLink;
  readonly timeoutMs?: number;
  /** The transcript of the entry that it starts from, if that is not the tip. */
  readonly branch?: Entry[];
  /** It takes no sent message but its own. */
  readonly exclusive?: boolean;
  /** Its own message, if that is in the inbox. */
  readonly item?: InboxItem;
}

/** Opens a run: places the input that waited for it, then its prompt. */
export function beginRun(draft: Draft, run: RunPlan): void {
  const { messages, limits, outputSchema, parent, background, timeoutMs, exclusive, actor, metadata } = run;
  for (const message of messages) refuseFiles(draft, message);
  const { operation: settings, outbox } = draft.lane.settings;
  const due = dueAtAcceptance(draft.state.inbox, settings, run).concat(run.item ?? []);
  const promptEntryIds = messages.map(() => draft.newId());
  const own = {
    kind: "run",
    promptEntryIds,
    outputSchema,
    parent,
    background,
    timeoutMs,
    exclusive,
    outbox: outbox || undefined,
  } as const;
  const turn = { steered: due.some(({ kind }) => kind === "steer") || undefined };
  const operation = beginOperation(draft, run, own, { at: "starting" }, turn, limits);
  // A caller's prompt comes with limits, and a sent message with itself.
  const budget = limits || messages.length > 0 ? undefined : inheritedBudget(due);
  if (budget) draft.amend({ tally: { ...draft.operation.state.tally, budget } });
  if (run.branch) draft.moveTip(run.branch);
  draft.emit({ type: "run_start", operation });
  for (const { body, entryId } of due) draft.place(body, entryId);
  for (const [index, message] of messages.entries())
    draft.place(
      { type: "message", message, actor, metadata, clientData: run.clientData },
      promptEntryIds[index],
    );
  takeItems(draft, due);
  markDelegation(draft);
}

/**
 * A message under a new id: it starts a run, or queues if one is open.
 * @param branch The transcript of its `afterId`, if that is not the tip of an idle lane.
 */
export function receiveMessage(
  draft: Draft,
  sendId: string,
  message: Message,
  {
    whenBusy,
    ...terms
  }: Attribution & RunTerms & Pick<MessageBody, "clientData"> & { readonly whenBusy: "steer" | "followUp" },
  branch?: Entry[],
): SendRecord {
  const lane = draft.state.name;
  let record: SendRecord;
  if (draft.state.operation || draft.lane.settings.hosting === "stand-in") {
    record = { lane, entryId: enqueue(draft, whenBusy, message, { sendId, ...terms }) };
    if (!draft.state.operation) beginRunForSent(draft);
  } else {
    beginRun(draft, { messages: [message], ...terms, branch, exclusive: needsOwnRun(terms) || undefined });
    refuseIfHistoryFull(draft);
    record = { lane, entryId: draft.state.tipId as string, runId: draft.operation.meta.id };
  }
  draft.write(write.set(addresses.send(sendId), record));
  return record;
}

/** A sent message has no caller to prompt again for it, so it is never left on an idle lane without a mark. */
export function beginRunForSent(draft: Draft, operationId?: string): void {
  const item = firstSent(draft);
  if (!item) return;
  const { outputSchema, limits, afterId = draft.state.tipId } = item;
  const origin = { operationId, ...attributionOf(item.body as MessageBody) };
  if (draft.lane.settings.hosting === "stand-in" && operationId === undefined) {
    markSent(draft, draft.state.rerunId ?? item.entryId);
  } else if (afterId !== draft.state.tipId) {
    // A transition cannot read a branch. A navigation's drive can, and its end comes back here.
    beginNavigation(draft, origin, { targetId: afterId, forEntryId: item.entryId });
  } else {
    const own = needsOwnRun(item) && { outputSchema, limits, exclusive: true, item };
    beginRun(draft, { messages: [], ...origin, ...own });
  }
}

/** Takes a stand-in's mark off a lane, and begins the run that it stood for, unless another has begun since. */
export function startMarkedRun(draft: Draft): void {
  unmarkSent(draft);
  // A retry is only taken while no message waits, so it came before any that waits now.
  if (draft.state.rerunId !== undefined) beginRerun(draft, draft.state.rerunId);
  else if (!draft.state.operation) beginRunForSent(draft, firstSent(draft)?.entryId);
}

/** Whether this run has failed, and nothing has happened on its lane since or is about to. */
export function canRerun(draft: Draft, runId: string): boolean {
  const { operation, lastResult: last } = draft.state;
  const isLast = !operation && !hasMarkedRun(draft) && last?.runId === runId;
  if (!isLast || last.operation !== "run" || last.kind !== "failed") return false;
  // A message that was appended since may be the answer, given by hand. A custom entry is only a note.
  const newest = draft.lane.transcript.findLast(({ id, type }) => id === last.tipId || type === "message");
  return !newest || newest.id === last.tipId;
}

/** Gives a lane's failed run another try. A stand-in leaves that to the next real harness. */
export function rerun(draft: Draft, operationId: string): void {
  if (draft.lane.settings.hosting === "stand-in") {
    draft.change({ rerunId: operationId });
    markSent(draft, operationId);
  } else beginRerun(draft, operationId);
}

function beginRerun(draft: Draft, operationId: string): void {
  const { actor, metadata, terms } = draft.state.lastResult as OperationResult;
  beginRun(draft, { messages: [], operationId, actor, metadata, ...terms, exclusive: terms && true });
}

/** Opens a compaction that was asked for. */
export function beginCompaction(draft: Draft, origin: Origin, task: SummaryTask): void {
  const operation = beginOperation(draft, origin, { kind: "compaction" }, { at: "summary.deciding", task });
  draft.emit({ type: "compaction_start", reason: "manual", operation });
}

/** Opens a navigation, which with a `task` first summarises the branch that it leaves. */
export function beginNavigation(
  draft: Draft,
  origin: Origin,
  { targetId, label, forEntryId }: NavigationTarget,
  task?: SummaryTask,
): void {
  const phase: OperationPhase = task
    ? { at: "summary.deciding", task }
    : { at: "navigation.ready_to_commit", targetId, label, forEntryId };
  const operation = beginOperation(draft, origin, { kind: "navigation" }, phase);
  draft.emit({ type: "navigation_start", targetId, operation });
}

/** The admission of the open operation. */
export function admissionOf(draft: Draft): Admission {
  const { id, kind, startedAt } = draft.operation.meta;
  return { operationId: id, lane: draft.state.name, kind, startedAt };
}

function beginOperation(
  draft: Draft,
  { operationId: id = draft.plan.around.newOperationId(), fingerprint = "", actor, metadata }: Origin,
  own: Omit<OperationMeta, "id" | "startedAt" | "fromTipId" | "settings" | "capture">,
  phase: OperationPhase,
  turn: TurnMarks = {},
  limits?: Partial<Limits>,
): StartedOperation {
  const { operation: settings, capture } = draft.lane.settings;
  const {
    now: startedAt,
    state: { tipId: fromTipId },
  } = draft;
  const bounded = limits ? { ...settings, limits: { ...settings.limits, ...limits } } : settings;
  const ownLimits = limits && beyond(settings.limits, limits);
  const meta = { id, startedAt, fromTipId, actor, metadata, settings: bounded, capture, ownLimits, ...own };
  const tally = { turns: 0, usage: ZERO_USAGE, reminders: 0 };
  draft.change({
    operation: { meta, state: { ...phase, control: { status: "running" }, capture, tally, turn } },
  });
  // What a stand-in has left is taken by this operation, or by the run that follows it.
  if (hasMarkedRun(draft.lane)) unmarkSent(draft);
  if (draft.state.rerunId !== undefined) draft.change({ rerunId: undefined });
  draft.write(write.set(addresses.admission(id), { ...admissionOf(draft), fingerprint, limits: ownLimits }));
  return { id, kind: meta.kind, startedAt, actor, ...JUST_BEGUN };
}

/** The limits that are not the agent's, if there are any. */
function beyond(agent: Limits, limits: Partial<Limits>): Partial<Limits> | undefined {
  const own = Object.entries(limits).filter(([name, value]) => value !== agent[name as keyof Limits]);
  return own.length > 0 ? Object.fromEntries(own) : undefined;
}
