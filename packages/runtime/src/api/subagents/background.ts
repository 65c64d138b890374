import {
  addresses,
  BACKGROUND_TOOLS,
  isDelegated,
  refuseIfHistoryFull,
  startBackground,
} from "@keelson/core/internal";
import { InvalidInput, laneHead, withoutAbortSignal } from "@keelson/session";
import { commit, type Transaction } from "../../commit/committer.ts";
import type { LiveLane, Shared } from "../../commit/live-lane.ts";
import { driveUnlessHosted } from "../../drive/claim.ts";
import { RunAborted } from "../../errors.ts";
import type { ToolInvocation, ToolResult } from "../../tool.ts";
import { requireRunnable } from "../accept.ts";
import { attached, blankLane } from "../attach.ts";
import { type CheckedRequest, checkRequest, type PromptRequest } from "../request.ts";
import { childLaneName } from "./child.ts";

/** Starts a subagent that goes on without the call, unless an earlier entry of the call has, and gives its receipt. */
export async function startInBackground(
  call: ToolInvocation,
  name: string,
  request: PromptRequest & { readonly prompt: string },
  maxConcurrent: number,
): Promise<ToolResult> {
  const { invocationId: id } = call;
  const lane = childLaneName(name, call);
  const context = withoutAbortSignal(call.context);
  await changeCaller(call, async (tx) => {
    const { shared } = tx.lane;
    if (await shared.session.getValue(addresses.admission(id), context)) return;
    refuseToStart(tx, name, maxConcurrent);
    if (await shared.session.getValue(laneHead(lane), context))
      throw new InvalidInput(`The session has a lane ${lane} already. Call ${name} again.`);
    const live = blankLane(shared, lane, { profile: name });
    const run = checkRequest({ ...request, kind: "prompt" }, live) as CheckedRequest & {
      kind: "run";
    };
    if (run.messages.length === 0)
      throw new InvalidInput("The task is empty. Say what the subagent is to do.");
    requireRunnable(live, run.limits);
    const child = tx.on(live);
    child.emit({ type: "lane_created", at: null });
    startBackground(tx, child, { id, name, task: request.prompt }, run);
    refuseIfHistoryFull(child);
    tx.onCommit(() => driveUnlessHosted(live, context));
  });
  const { wait, stop } = BACKGROUND_TOOLS;
  return {
    content: `Started ${name} in the background, with the id ${id}. Its report will come as a message, also if you have ended your turn by then. Call ${wait} only if you cannot go on without it, or ${stop} to stop it.`,
    details: { lane },
  };
}

/** A commit on the lane that made a call. An abort that is first leaves nothing to be started or taken after it. */
export function changeCaller<T>(
  call: ToolInvocation,
  planner: (tx: Transaction) => T | Promise<T>,
): Promise<T> {
  return commit(callerOf(call), withoutAbortSignal(call.context), (tx) => {
    if (tx.state.operation?.meta.id !== call.operationId || tx.cancelled) throw new RunAborted();
    return planner(tx);
  });
}

/** The lane that made a call. */
export function callerOf({ harness, lane }: ToolInvocation): LiveLane {
  return (attached.get(harness.session) as Shared).lanes.get(lane) as LiveLane;
}

function refuseToStart({ state }: Transaction, name: string, maxConcurrent: number): void {
  if (isDelegated(state))
    throw new InvalidInput("A subagent cannot start another in the background. Do the task without it.");
  const atWork = state.background?.filter((child) => child.name === name).length ?? 0;
  if (atWork < maxConcurrent) return;
  const { wait, stop } = BACKGROUND_TOOLS;
  throw new InvalidInput(
    `Nothing was started, because ${name} has ${atWork} at work and may have ${maxConcurrent} at once. Call it again after ${wait} or ${stop}, or when one has reported.`,
  );
}
