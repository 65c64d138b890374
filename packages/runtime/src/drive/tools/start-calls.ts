import { type OpenToolCall, pendingApproval, type ToolCallState } from "@keelson/core/internal";
import { type JsonValue, type Message, newEntryId } from "@keelson/session";
import { AS_GIVEN } from "../../input/parsed-arguments.ts";
import { agentOf } from "../../lane/configuration.ts";
import { findCall } from "../../lane/family.ts";
import type { Transaction } from "../../lane/transaction.ts";
import type { Tool } from "../../tool.ts";
import type { Drive } from "../drive.ts";
import { argumentsIn, callRef, placeResults, stageOutcome, updateCall } from "./batch-state.ts";
import { checkCall, type Decision } from "./check-call.ts";

/** A call whose intent is durable, with all that its tool needs. */
export interface Start {
  readonly call: ToolCallState<"effect_pending">;
  readonly tool: Tool;
  /** The arguments as the tool's schema parsed them. */
  readonly value: unknown;
  /** What earlier runs of the call stored. It is undefined on its first run. */
  readonly memos: Map<string, JsonValue | undefined> | undefined;
}

/** By invocation id, in source order. */
type Decisions = Map<string, Decision>;

/** Checks some calls in source order, and commits what becomes of each. Returns those that are to run. */
export async function startCalls(
  drive: Drive,
  responseId: string,
  calls: readonly OpenToolCall[],
): Promise<Start[]> {
  const decisions: Decisions = new Map();
  for (const call of calls) {
    const decision = await checkCall(drive, responseId, call);
    if (!decision) break;
    decisions.set(call.invocationId, decision);
  }
  if (decisions.size === 0) return [];

  // After this commit a crash leaves the outcome unknown, and a `never` tool is not run again.
  const starts = await drive.intend("start_calls", (tx) => {
    const started = applyAll(tx, decisions);
    placeResults(tx);
    return started;
  });
  return starts ?? [];
}

/** Starts the calls within the commit that plans them, if each passes its checks with no call to the application. */
export function startPlainCalls(
  tx: Transaction,
  calls: readonly OpenToolCall[],
  response: Message,
): Start[] | undefined {
  const decisions: Decisions = new Map();
  for (const call of calls) {
    const registered = agentOf(tx.lane)?.tools.get(call.toolName);
    if (!registered || registered.tool.approval) return undefined;
    const { tool, schema } = registered;
    const args = argumentsIn(response, call);
    try {
      const parsed = schema.parseNow?.(args);
      if (!parsed?.ok) return undefined;
      const final = { args, signature: tool.replay === "safe" ? AS_GIVEN : undefined };
      decisions.set(call.invocationId, { next: "run", tool, final, value: parsed.value });
    } catch {
      // `checkCall` meets the same error, and tells the model of it.
      return undefined;
    }
  }
  return applyAll(tx, decisions);
}

function applyAll(tx: Transaction, decisions: Decisions): Start[] {
  return [...decisions].flatMap(([invocationId, decision]) => {
    // Read again, since a child run can have made progress for it meanwhile.
    const call = findCall(tx, invocationId) as OpenToolCall;
    if (decision.next === "run") return start(tx, call, decision);
    if (decision.next === "ask") ask(tx, call, decision);
    else stageOutcome(tx, call, decision.outcome, decision.staging);
    return [];
  });
}

function ask(tx: Transaction, call: OpenToolCall, { tool, final }: Decision & { next: "ask" }): void {
  const timeoutMs = tool.approvalTimeoutMs ?? Number.POSITIVE_INFINITY;
  const expiresAt = Number.isFinite(timeoutMs) ? tx.now + timeoutMs : undefined;
  // A second question gets an id of its own, or a repeat of the first answer would decide it unseen. Only the end
  // changes, so the batch's ids still sort in source order.
  const invocationId =
    call.status === "planned"
      ? call.invocationId
      : call.invocationId.slice(0, -8) + newEntryId(tx.now).slice(-8);
  const waiting = { status: "awaiting_approval", ...final, expiresAt } as const;
  updateCall(tx, call, waiting, invocationId);
  tx.emit({ type: "approval_requested", ...pendingApproval({ ...call, ...waiting, invocationId }) });
}

function start(
  tx: Transaction,
  call: OpenToolCall,
  { tool, final, value, memos }: Decision & { next: "run" },
): Start {
  const earlier = call.status === "effect_pending" ? call : undefined;
  const pending = {
    status: "effect_pending",
    ...final,
    approval: call.status === "planned" ? undefined : call.approval,
    startedAt: earlier?.startedAt ?? tx.now,
    replay: tool.replay ?? "never",
    replays: earlier ? earlier.replays + (earlier.suspended ? 0 : 1) : 0,
    guarded: earlier?.guarded || tx.lane.hub.hooks.has("after_tool") || undefined,
  } as const;
  updateCall(tx, call, pending);
  tx.emit({ type: "tool_start", ...callRef(call), args: final.args });
  return { call: { ...call, ...pending }, tool, value, memos };
}
