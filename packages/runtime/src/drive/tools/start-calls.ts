import { isDeepStrictEqual } from "node:util";
import {
  type FinalArguments,
  type OpenToolCall,
  pendingApproval,
  type ToolCallState,
} from "@keelson/core/internal";
import {
  checkOptions,
  errorMessage,
  InvalidInput,
  type JsonObject,
  type JsonValue,
  type Message,
  toJson,
} from "@keelson/session";
import type { RegisteredTool } from "../../config/agents.ts";
import type { ToolOutcome } from "../../input/tool-result.ts";
import { agentOf } from "../../lane/configuration.ts";
import { findCall } from "../../lane/family.ts";
import type { Transaction } from "../../lane/transaction.ts";
import type { Tool } from "../../tool.ts";
import type { Drive } from "../drive.ts";
import { Interrupted } from "../effects.ts";
import { runHook } from "../run-hook.ts";
import {
  argumentsIn,
  callRef,
  modelArguments,
  placeResults,
  type Staging,
  stageOutcome,
  updateCall,
} from "./batch-state.ts";
import { readMemos, readOrphan } from "./close-calls.ts";
import { notRun } from "./outcomes.ts";

/** A call whose intent is durable, with all that its tool needs. */
export interface Start {
  readonly call: ToolCallState<"effect_pending">;
  readonly tool: Tool;
  /** The arguments as the tool's schema parsed them. */
  readonly parsed: unknown;
  /** What earlier runs of the call stored. It is undefined on its first run. */
  readonly memos: Map<string, JsonValue | undefined> | undefined;
}

type Decision = { readonly call: OpenToolCall } & (
  | { readonly next: "close"; readonly outcome: ToolOutcome; readonly staging?: Staging }
  | { readonly next: "ask"; readonly tool: Tool; readonly final: FinalArguments }
  | ({ readonly next: "run"; readonly final: FinalArguments } & Omit<Start, "call">)
);

/** Checks some calls in source order, and commits what becomes of each. Returns those that are to run. */
export async function startCalls(
  drive: Drive,
  responseId: string,
  calls: readonly OpenToolCall[],
): Promise<Start[]> {
  const decisions: Decision[] = [];
  for (const call of calls) {
    const registered = agentOf(drive.lane)?.tools.get(call.toolName);
    if (!registered) break;
    decisions.push(
      call.status === "planned"
        ? await checkNewCall(drive, call, registered, modelArguments(drive.lane, responseId, call))
        : await checkStoredCall(drive, call, registered),
    );
  }
  if (decisions.length === 0) return [];

  // After this commit a crash leaves the outcome unknown, and a `never` tool is not run again.
  const starts = await drive.intend("start_calls", (tx) => {
    const started = decisions.flatMap((decision) => apply(tx, decision));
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
  const decisions: Decision[] = [];
  for (const call of calls) {
    const registered = agentOf(tx.lane)?.tools.get(call.toolName);
    if (!registered || registered.tool.approval) return undefined;
    const args = argumentsIn(response, call);
    try {
      const parsed = registered.schema.parseNow?.(args);
      if (!parsed?.ok) return undefined;
      const { tool } = registered;
      decisions.push({ call, next: "run", tool, final: { args }, parsed: parsed.value, memos: undefined });
    } catch {
      // `checkNewCall` meets the same error, and tells the model of it.
      return undefined;
    }
  }
  return decisions.flatMap((decision) => apply(tx, decision));
}

/** Validates, runs `before_tool`, validates again, and asks whether approval is needed. Any doubt closes the call. */
async function checkNewCall(
  drive: Drive,
  call: OpenToolCall,
  { tool, schema }: RegisteredTool,
  given: JsonObject,
): Promise<Decision> {
  let final: FinalArguments = { args: given };
  const close = (why: string): Decision => ({
    call,
    next: "close",
    outcome: notRun(why),
    staging: { final },
  });
  const parse = () => drive.effects.guard(() => schema.parse(final.args));
  try {
    let parsed = await parse();
    if (!parsed.ok) return close(`Its arguments are not valid. ${parsed.error}`);

    let blocked: string | undefined;
    const { args } = await runHook(
      drive,
      "before_tool",
      { ...callRef(call), args: given },
      (event, answer) => {
        // A misspelt block must not let the call through.
        if (answer.constructor === Object && !("args" in answer || "block" in answer))
          checkOptions(answer, "before_tool's answer", ["args", "block"]);
        if (answer.block || answer.block === "") blocked = errorMessage(answer.block);
        return blocked === undefined
          ? { ...event, args: answer.args ? toArguments(answer.args) : event.args }
          : undefined;
      },
    );
    if (blocked !== undefined) return close(`The call was blocked${blocked ? `: ${blocked}` : "."}`);
    if (!isDeepStrictEqual(args, given)) {
      final = { args, rewritten: true };
      parsed = await parse();
      if (!parsed.ok) return close(`A hook gave it arguments that are not valid. ${parsed.error}`);
    }

    const { approval } = tool;
    const { value } = parsed;
    const gated =
      typeof approval === "function" ? await drive.effects.guard(() => approval(value)) : approval;
    return gated
      ? { call, next: "ask", tool, final }
      : { call, next: "run", tool, final, parsed: value, memos: undefined };
  } catch (error) {
    if (error instanceof Interrupted) throw error;
    return close(`The call was blocked, because a check of it failed: ${errorMessage(error)}`);
  }
}

/** An approved call or a replay runs with exactly its stored arguments, if today's tool still takes them. */
async function checkStoredCall(
  drive: Drive,
  call: ToolCallState<"awaiting_approval" | "effect_pending">,
  { tool, schema }: RegisteredTool,
): Promise<Decision> {
  const parsed = await drive.effects
    .guard(() => schema.parse(call.args))
    .catch((error: unknown) => {
      if (error instanceof Interrupted) throw error;
      return { ok: false, error: errorMessage(error) } as const;
    });
  if (call.status === "effect_pending" && (!parsed.ok || tool.replay !== "safe")) {
    return { call, next: "close", ...(await readOrphan(drive, call)) };
  }
  if (!parsed.ok)
    return {
      call,
      next: "close",
      outcome: notRun(`Its approved arguments are no longer valid. ${parsed.error}`),
    };
  const memos = call.status === "effect_pending" ? await readMemos(drive, call.invocationId) : undefined;
  return {
    call,
    next: "run",
    tool,
    final: { args: call.args, rewritten: call.rewritten },
    parsed: parsed.value,
    memos,
  };
}

function apply(tx: Transaction, decision: Decision): Start | [] {
  // Read again, since a child run can have made progress for it meanwhile.
  const call = findCall(tx, decision.call.invocationId) as OpenToolCall;
  if (decision.next === "close") {
    stageOutcome(tx, call, decision.outcome, decision.staging);
    return [];
  }
  const { tool, final } = decision;
  if (decision.next === "ask") {
    const timeoutMs = tool.approvalTimeoutMs ?? Number.POSITIVE_INFINITY;
    const waiting = {
      status: "awaiting_approval",
      ...final,
      expiresAt: Number.isFinite(timeoutMs) ? tx.now + timeoutMs : undefined,
    } as const;
    updateCall(tx, call, waiting);
    tx.emit({ type: "approval_requested", ...pendingApproval({ ...call, ...waiting }) });
    return [];
  }
  const earlier = call.status === "effect_pending" ? call : undefined;
  const pending = {
    status: "effect_pending",
    ...final,
    approval: call.status === "planned" ? undefined : call.approval,
    startedAt: earlier?.startedAt ?? tx.now,
    replay: tool.replay ?? "never",
    replays: earlier ? earlier.replays + (earlier.suspended ? 0 : 1) : 0,
  } as const;
  updateCall(tx, call, pending);
  tx.emit({ type: "tool_start", ...callRef(call), args: final.args });
  return { call: { ...call, ...pending }, tool, parsed: decision.parsed, memos: decision.memos };
}

function toArguments(args: JsonObject): JsonObject {
  const copy = toJson(args, "The arguments");
  if (typeof copy !== "object" || copy === null || Array.isArray(copy))
    throw new InvalidInput("The arguments must be an object.");
  return copy;
}
