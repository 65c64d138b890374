// The tools with which a model looks after its background subagents. Each reaches only those of its own lane and actor.
import {
  awaitBackground,
  BACKGROUND_TOOLS,
  type BackgroundSubagent,
  describeSubagent,
  dropReport,
  findCall,
  isForeign,
  type OperationResult,
  RESUME,
  readResult,
  reporterOf,
} from "@keelson/core/internal";
import { InvalidInput, withoutAbortSignal } from "@keelson/session";
import { driveOperation, stopRun } from "../../drive/claim.ts";
import { commitWithResult } from "../../drive/tools/execute.ts";
import type { Tool, ToolInvocation, ToolResult } from "../../tool.ts";
import { callerOf, changeCaller } from "./background.ts";
import { followChild, readReport } from "./child.ts";

/** A model may pass any text, and not all text can be a key. */
const RUN_ID = /^[\w-]{1,64}$/;

const BY_ID = {
  type: "object",
  properties: { id: { type: "string", description: "The id that you were given when you started it." } },
  required: ["id"],
};

/** What comes with any background subagent. */
export const backgroundTools: readonly Tool[] = [
  {
    name: BACKGROUND_TOOLS.list,
    description: "Lists your background subagents that are still at work.",
    parameters: { type: "object", properties: {} },
    replay: "safe",
    execute: (_, call) => list(call),
  },
  {
    name: BACKGROUND_TOOLS.wait,
    description:
      "Waits until a background subagent has ended, and gives its report. Call it once for each that you need.",
    parameters: BY_ID,
    replay: "safe",
    execute: ({ id }: { id: string }, call) => wait(id, call),
  },
  {
    name: BACKGROUND_TOOLS.stop,
    description: "Stops a background subagent for good. It sends no report.",
    parameters: BY_ID,
    replay: "safe",
    execute: ({ id }: { id: string }, call) => stop(id, call),
  },
];

function ownSubagents(call: ToolInvocation): BackgroundSubagent[] {
  const { state, shared } = callerOf(call);
  const isOwn = ({ lane }: BackgroundSubagent) =>
    shared.lanes.get(lane)?.state.operation?.meta.actor === call.actor;
  return state.background?.filter(isOwn) ?? [];
}

function list(call: ToolInvocation): string {
  const { state, shared } = callerOf(call);
  const lines = ownSubagents(call).map((child) => {
    const waits = shared.lanes.get(child.lane)?.currentProgress()?.waits ?? [];
    const kinds = [...new Set(waits.map(({ kind }) => kind))];
    return `${describeSubagent(child)}: ${kinds.length > 0 ? `waiting (${kinds.join(", ")})` : "working"}`;
  });
  const ended = state.inbox.filter((item) => reporterOf(item) && !isForeign(item, call)).length;
  if (lines.length === 0) lines.push("No background subagent is at work.");
  if (ended > 0) lines.push(`Reports that are still to reach you, of those that have ended: ${ended}.`);
  return lines.join("\n");
}

async function wait(id: string, call: ToolInvocation): Promise<ToolResult> {
  const child = await changeCaller(call, (tx) => {
    const listed = ownSubagents(call).find((each) => each.id === id);
    if (!listed) return undefined;
    const { awaitedBy = call.invocationId } = listed;
    if (awaitedBy !== call.invocationId && findCall(tx.state, awaitedBy)?.status === "effect_pending")
      throw new InvalidInput("Another of your calls waits for this subagent, and gives its report.");
    awaitBackground(tx, listed, call.invocationId);
    return tx.lane.shared.lanes.get(listed.lane);
  });
  // The call's signal ends only this wait, since an abort may have been told to keep the subagent.
  const { context, harness } = call;
  if (child) {
    const outcome = await driveOperation(child, id, RESUME, context);
    await followChild(await harness.lane(child.name, {}, context), outcome, context);
  }
  const result = await resultOf(id, call);
  const report = await readReport(harness.session, result, withoutAbortSignal(context));
  commitWithResult(call, (tx) => dropReport(tx, result));
  return report;
}

async function stop(id: string, call: ToolInvocation): Promise<string> {
  const listed = ownSubagents(call).find((each) => each.id === id);
  const child = listed && callerOf(call).shared.lanes.get(listed.lane);
  if (child) await stopRun(child, withoutAbortSignal(call.context), "dismissed");
  const result = await resultOf(id, call);
  commitWithResult(call, (tx) => dropReport(tx, result));
  return result.kind === "aborted"
    ? "The subagent is stopped. What its tools had done is not undone."
    : `The subagent had ended already. It sends no report now, but ${BACKGROUND_TOOLS.wait} still gives it.`;
}

async function resultOf(id: string, call: ToolInvocation): Promise<OperationResult> {
  const result = RUN_ID.test(id) ? await readResult(call.harness.session, id) : undefined;
  if (result?.reportsTo === call.lane && result.actor === call.actor) return result;
  throw new InvalidInput(
    `You have no background subagent with that id. ${BACKGROUND_TOOLS.list} gives the ids.`,
  );
}
