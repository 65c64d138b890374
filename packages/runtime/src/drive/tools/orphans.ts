// An orphan is a call that started in an earlier pass and has no outcome. These read what it left behind.

import { type CallEnd, MAX_REPLAYS, type OpenToolCall, type ToolCallState } from "@keelson/core/internal";
import type { Drive } from "../drive.ts";
import { effect, type Preparation } from "../step.ts";
import { lostOutcome } from "./after-tool.ts";
import { readExternalResult } from "./external-result.ts";
import { Memos } from "./memos.ts";

/** Some calls that will not run, as `closeCalls` takes them. */
export function* readEnds(
  drive: Drive,
  calls: readonly OpenToolCall[],
): Preparation<Map<string, CallEnd | undefined>> {
  const ends = new Map<string, CallEnd | undefined>();
  for (const call of calls) {
    let end: CallEnd | undefined;
    if (call.status === "effect_pending") end = yield* effect(() => readOrphan(drive, call));
    else if (call.status === "awaiting_result" && call.ended === "resolved")
      end = yield* effect(() => readExternalResult(drive, call));
    ends.set(call.invocationId, end);
  }
  return ends;
}

/** Stops the runs that worked for an orphan, and gives the end that it gets in place of a replay. */
export async function readOrphan(drive: Drive, call: ToolCallState<"effect_pending">): Promise<CallEnd> {
  const { invocationId } = call;
  await drive.stopChildren(invocationId);
  const { names: memoNames } = await Memos.read(drive.shared, invocationId, drive.context);
  const outcome = await lostOutcome(drive, call, whyLost(call));
  return { outcome, memoNames, hasCheckpoint: true, recovered: call.interrupted ? undefined : true };
}

function whyLost({ interrupted, suspended, replays }: ToolCallState<"effect_pending">): string {
  if (interrupted) return "a new message, which comes next, interrupted its wait";
  if (suspended) return "it was stopped while it was waiting";
  return `the process stopped while it ran${replays >= MAX_REPLAYS ? `, and again in each of ${MAX_REPLAYS} replays` : ""}`;
}
