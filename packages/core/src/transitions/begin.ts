// The transitions that open an operation on an idle lane. None runs a hook or starts an effect.

import { type Entry, type JsonObject, type Message, write, ZERO_USAGE } from "@keelson/session";
import type { StartedOperation } from "../observe/events.ts";
import { JUST_BEGUN } from "../observe/progress.ts";
import { type Admission, addresses, type SendRecord } from "../state/addresses.ts";
import { dueAtAcceptance, type InboxItem } from "../state/inbox.ts";
import type {
  BackgroundLink,
  NavigationTarget,
  OperationMeta,
  OperationPhase,
  ParentCall,
  SummaryTask,
  TurnMarks,
} from "../state/operation.ts";
import type { Limits } from "../state/settings.ts";
import { inheritedBudget } from "./budgets.ts";
import type { Draft } from "./draft.ts";
import { enqueue, takeItems, unmarkSent } from "./inbox.ts";
import { refuseFiles, refuseIfHistoryFull } from "./room.ts";

/** Names an operation that is about to begin, and the request that asked for it. */
export interface Origin {
  readonly operationId?: string;
  readonly fingerprint?: string;
}

/** A run that is checked and ready to begin. */
export interface RunPlan extends Origin {
  readonly messages: readonly Message[];
  readonly limits?: Limits;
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
  const { messages, limits, outputSchema, parent, background, timeoutMs, exclusive } = run;
  for (const message of messages) refuseFiles(draft, message);
  const { operation: settings, outbox } = draft.lane.settings;
  const due = dueAtAcceptance(draft.state.inbox, settings, exclusive).concat(run.item ?? []);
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
    draft.place({ type: "message", message }, promptEntryIds[index]);
  takeItems(draft, due);
}

/** A message under a new id: it starts a run, or queues if one is open. */
export function receiveMessage(
  draft: Draft,
  sendId: string,
  message: Message,
  { whenBusy, outputSchema }: { readonly whenBusy: "steer" | "followUp"; readonly outputSchema?: JsonObject },
): SendRecord {
  const lane = draft.state.name;
  let record: SendRecord;
  if (draft.state.operation || draft.lane.settings.hosting === "stand-in") {
    record = { lane, entryId: enqueue(draft, whenBusy, message, { sendId, outputSchema }) };
    if (!draft.state.operation) beginRunForSent(draft);
  } else {
    beginRun(draft, { messages: [message], outputSchema, exclusive: outputSchema && true });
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
  const { outputSchema } = item;
  if (draft.lane.settings.hosting === "stand-in" && operationId === undefined) {
    draft.write(write.set(addresses.sent(draft.state.name), item.entryId));
    draft.write(write.set(addresses.sentDue(draft.state.name), 0));
  } else {
    const own = outputSchema && { outputSchema, exclusive: true, item };
    beginRun(draft, { messages: [], operationId, ...own });
  }
}

/** Takes a stand-in's mark off a lane, and begins the run that it stood for, unless another has begun since. */
export function startMarkedRun(draft: Draft): void {
  unmarkSent(draft);
  if (!draft.state.operation) beginRunForSent(draft, firstSent(draft)?.entryId);
}

/** Whether a lane is idle with messages that a stand-in took, which only a marked one is. */
export function hasMarkedRun(lane: Pick<Draft, "state">): boolean {
  return !lane.state.operation && firstSent(lane) !== undefined;
}

function firstSent({ state }: Pick<Draft, "state">): InboxItem | undefined {
  return state.inbox.find(({ sendId }) => sendId !== undefined);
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
  { targetId, label }: NavigationTarget,
  task?: SummaryTask,
): void {
  const phase: OperationPhase = task
    ? { at: "summary.deciding", task }
    : { at: "navigation.ready_to_commit", targetId, label };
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
  { operationId: id = draft.plan.around.newOperationId(), fingerprint = "" }: Origin,
  own: Omit<OperationMeta, "id" | "startedAt" | "fromTipId" | "settings">,
  phase: OperationPhase,
  turn: TurnMarks = {},
  limits?: Limits,
): StartedOperation {
  const { operation: settings, capture } = draft.lane.settings;
  const {
    now: startedAt,
    state: { tipId: fromTipId },
  } = draft;
  const meta = { id, startedAt, fromTipId, ...own, settings: limits ? { ...settings, limits } : settings };
  const tally = { turns: 0, usage: ZERO_USAGE, reminders: 0 };
  draft.change({
    operation: { meta, state: { ...phase, control: { status: "running" }, capture, tally, turn } },
  });
  // What a stand-in has left is taken by this operation, or by the run that follows it.
  if (hasMarkedRun(draft.lane)) unmarkSent(draft);
  draft.write(write.set(addresses.admission(id), { ...admissionOf(draft), fingerprint }));
  return { id, kind: meta.kind, startedAt, ...JUST_BEGUN };
}
