// A background subagent is a run on a lane of its own, which outlives the call that started it.
//
// No report can be lost or given twice, because nothing is ever sent from one lane to the other. One commit begins
// the child's run and lists it on the parent's lane. One commit ends that run, takes it off the list and puts its report
// in the parent's inbox, where it is a sent message: the open run takes it, or it begins the next. An abort is ordered
// with that commit like any other. If the abort is first, the child ends aborted, and if it is second, it finds the
// report in the inbox. Either way the parent is told with its next prompt, and is not woken.
import { attributionOf, frozen, jsonSize, type MessageBody } from "@keelson/session";
import { reportMessage, reportOf } from "../context/reports.ts";
import { clipText } from "../context/size.ts";
import type { BackgroundSubagent } from "../state/background.ts";
import { findCall } from "../state/family.ts";
import { type InboxItem, meetsIfActor } from "../state/inbox.ts";
import type { BackgroundLink } from "../state/operation.ts";
import type { OperationResult } from "../state/outcome.ts";
import type { ToolCallState } from "../state/tool-batch.ts";
import { beginRun, beginRunForSent, type RunPlan } from "./begin.ts";
import { closeBudgets, openBudget } from "./budgets.ts";
import type { Draft } from "./draft.ts";
import { setInbox } from "./inbox.ts";

const TASK_CHARS = 200;

/** Begins a background subagent's run on the idle lane `child`, for a call of the parent's open run. */
export function startBackground(
  parent: Draft,
  child: Draft,
  { id, name, task }: Pick<BackgroundSubagent, "id" | "name" | "task">,
  run: RunPlan,
): void {
  const { toolCallId, toolName, args } = findCall(parent.state, id) as ToolCallState<"effect_pending">;
  const call = { runId: parent.operation.meta.id, toolCallId, toolName, args };
  const background = { lane: parent.state.name, budget: openBudget(parent), ...call };
  beginRun(child, { ...run, ...attributionOf(parent.operation.meta), operationId: id, background });
  const listed = { id, name, lane: child.state.name, task: clipText(task, TASK_CHARS), startedAt: child.now };
  setBackground(parent, [...(parent.state.background ?? []), listed]);
}

/** From now on, what the subagent waits for is what this call of the parent's waits for. */
export function awaitBackground(parent: Draft, child: BackgroundSubagent, invocationId: string): void {
  if (child.awaitedBy === invocationId) return;
  const children = parent.state.background ?? [];
  setBackground(parent, children.with(children.indexOf(child), { ...child, awaitedBy: invocationId }));
}

/** Tells the parent how a background subagent's run ends. Call it while that run is still open. */
export function reportToParent(child: Draft, result: OperationResult): void {
  const { meta, state } = child.operation;
  const { lane, budget } = meta.background as BackgroundLink;
  const parent = child.onLane(lane);
  const children = parent.state.background ?? [];
  const listed = children.find(({ id }) => id === meta.id) as BackgroundSubagent;
  setBackground(
    parent,
    children.filter((other) => other !== listed),
  );
  const message = reportMessage(listed, reportOf(result, child.transcript()), child.now);
  const body = { type: "message", message, ...attributionOf(meta) } as const;
  const { control } = state;
  // Not by the result, since a run that was stopped can still fail as it winds down.
  if (control.status === "running" || control.cause === "timeout") {
    // It may pass the inbox's limit, since there is no caller to refuse. The cap on subagents bounds by how much.
    const report = { kind: "steer", sendId: reportId(meta.id), budget } as const;
    setInbox(parent, [...parent.state.inbox, frozen({ ...itemOf(parent, body), ...report })]);
    if (!parent.state.operation) beginRunForSent(parent);
  } else if (control.cause !== "dismissed") {
    setInbox(parent, [...parent.state.inbox, quietItem(parent, body)]);
  }
  closeBudgets(parent);
}

/** Takes a subagent's report out of the inbox, in the commit of a tool's result that tells the model in its place. */
export function dropReport(parent: Draft, { lane }: OperationResult): void {
  const { inbox } = parent.state;
  const rest = inbox.filter((item) => reporterOf(item)?.lane !== lane);
  if (rest.length < inbox.length) setInbox(parent, rest);
}

/** Makes the reports that are queued wait for the next prompt. With `budgets`, only those that spend from one of them. */
export function holdReports(parent: Draft, ifActor?: string | null, budgets?: readonly string[]): void {
  const { inbox } = parent.state;
  const wakes = ({ budget, body }: InboxItem) =>
    budget !== undefined && (budgets?.includes(budget) ?? true) && meetsIfActor(body as MessageBody, ifActor);
  const held = inbox.flatMap((item) =>
    wakes(item) && item.kind === "steer" ? quietItem(parent, item.body) : [],
  );
  if (held.length === 0) return;
  setInbox(parent, [...inbox.filter((item) => !wakes(item)), ...held]);
  closeBudgets(parent);
}

/** The subagent whose report an item is, if it is one. */
export function reporterOf({ body }: InboxItem) {
  return body.type === "message" && body.message.role === "user" ? body.message.subagent : undefined;
}

function reportId(id: string): string {
  return `subagent/${id}`;
}

function itemOf(parent: Draft, body: MessageBody) {
  return { entryId: parent.newId(), body, bytes: jsonSize(body) };
}

function quietItem(parent: Draft, body: MessageBody): InboxItem {
  return frozen({ ...itemOf(parent, body), kind: "nextRun" });
}

function setBackground(parent: Draft, children: readonly BackgroundSubagent[]): void {
  const background = children.length > 0 ? children : undefined;
  parent.change({ background });
  parent.emit({ type: "background_update", background: children });
}
