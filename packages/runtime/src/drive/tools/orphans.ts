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
  const { names: memoNames } = await Memos.read(drive.shared.session, invocationId, drive.context);
  const why = call.suspended
    ? "it was stopped while it was waiting"
    : `the process stopped while it ran${call.replays >= MAX_REPLAYS ? `, and again in each of ${MAX_REPLAYS} replays` : ""}`;
  return { outcome: await lostOutcome(drive, call, why), memoNames, hasCheckpoint: true, recovered: true };
}
