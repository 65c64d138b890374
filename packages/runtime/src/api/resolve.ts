import {
  addresses,
  type CommandOptions,
  commandOfCall,
  readAskedCall,
  resolveCall,
} from "@keelson/core/internal";
import type { Context, JsonValue } from "@keelson/session";
import { commitDurably } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { checkEarly } from "../drive/tools/external-result.ts";
import { CallNotFound, ResolveConflict } from "../errors.ts";
import { fingerprint, repeats } from "../input/fingerprint.ts";
import { toToolOutcome } from "../input/tool-result.ts";
import { laneOfCall } from "./approvals.ts";

/** Stores the first result of an external call of any lane. */
export async function resolve(
  lane: LiveLane,
  invocationId: string,
  given: unknown,
  options: CommandOptions<"resolve">,
  context: Context,
): Promise<{ readonly duplicate: boolean }> {
  const { session, clock } = lane.shared;
  const { result, by } = commandOfCall(
    { kind: "resolve", invocationId, result: given },
    options,
    clock.now(),
  );
  // What cannot become an outcome is refused now, while its sender can still mend it.
  toToolOutcome(result);
  const stored = await checkEarly(
    laneOfCall(lane, invocationId) ?? lane,
    invocationId,
    result as JsonValue,
    context,
  );
  const resolution = { result: stored, fingerprint: fingerprint([result]), by };
  return commitDurably(lane, context, async (tx) => {
    const owner = laneOfCall(lane, invocationId);
    if (owner && resolveCall(tx.on(owner), invocationId, resolution)) return { duplicate: false };
    const first = await session.getValue(addresses.resolved(invocationId), context);
    if (repeats(first, resolution.fingerprint)) return { duplicate: true };
    const asked = await readAskedCall(session, invocationId, context);
    throw asked?.external ? new ResolveConflict(invocationId) : new CallNotFound(invocationId);
  });
}
