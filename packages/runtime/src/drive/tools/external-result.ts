// A store keeps the bytes of a deleted value for a while, so a result should pass `after_tool` before it is stored at all.
// `resolve` sees to that where it can. Where it cannot, the result is stored as given, and a drive checks it.
import {
  addresses,
  awaitedCall,
  type CallEnd,
  type ExternalResult,
  HarnessFault,
  type ToolCallState,
  type ToolOutcome,
  textOutcome,
  WITHHELD,
} from "@keelson/core/internal";
import { attributionOf, type Context, errorMessage, type JsonValue } from "@keelson/session";
import type { LiveLane } from "../../commit/live-lane.ts";
import { callWithin } from "../../events/callback-scope.ts";
import { toToolOutcome } from "../../input/tool-result.ts";
import type { Tool } from "../../tool.ts";
import type { Drive } from "../drive.ts";
import type { HookCaller } from "../run-hook.ts";
import { effect, withEffects } from "../step.ts";
import { checkResult } from "./after-tool.ts";

type External = ToolCallState<"awaiting_result">;

/** A cluster applies a session's commands in turn, so a check that hangs would hold up an abort. */
const EARLY_CHECK_MS = 10_000;

/** What `resolve` is to store. It runs the application's code, so call it off the line. */
export async function checkEarly(
  lane: LiveLane,
  invocationId: string,
  given: JsonValue,
  context: Context,
): Promise<ExternalResult> {
  const { shared } = lane;
  const draft = lane.draft();
  const call = awaitedCall(draft, invocationId);
  const tool = call && lane.agent?.tools.get(call.toolName)?.tool;
  if (!tool || !shared.hooks.has("after_tool")) return { given };

  const { meta } = draft.operation;
  const [unwanted, over] = [new AbortController(), new AbortController()];
  const caller: HookCaller = {
    shared,
    context,
    run: { lane: lane.name, runId: meta.id, ...attributionOf(meta) },
    gateClosed: false,
    park: () => undefined,
    effects: { signal: unwanted.signal, call: (code) => effect(async () => callWithin(lane, code)) },
  };
  let checked: ToolOutcome | undefined;
  const cancelTimer = shared.clock.setTimer(() => over.abort(), EARLY_CHECK_MS);
  // Nothing ends this wait but that timer, or the harness's stop.
  const cutShort = lane.waiters.wait({ ...context, abortSignal: over.signal }, () => false).catch(() => {});
  try {
    checked = await Promise.race([check(caller, tool, call, given), cutShort.then(() => undefined)]);
    return checked ? { checked } : { given };
  } finally {
    cancelTimer();
    over.abort();
    if (!checked) unwanted.abort(shared.stopped);
  }
}

/** The end of an external call that was resolved. */
export async function readExternalResult(drive: Drive, call: External): Promise<CallEnd> {
  const { shared, lane, context } = drive;
  const address = addresses.externalResult(call.invocationId);
  const stored = await shared.session.getValue(address, context);
  if (!stored) throw HarnessFault.corrupt(lane.name, address);
  if ("checked" in stored) return { outcome: stored.checked };
  const tool = lane.agent?.tools.get(call.toolName)?.tool;
  // A process without the agent's code, such as one that only aborts, cannot stand in for its checks.
  if (!tool && call.guarded) return { outcome: { ...WITHHELD, usage: toToolOutcome(stored.given).usage } };
  return { outcome: await check(drive, tool, call, stored.given) };
}

/** A result as its tool's `toResult`, and then `after_tool`, leave it. */
async function check(
  caller: HookCaller,
  tool: Tool | undefined,
  call: External,
  given: JsonValue,
): Promise<ToolOutcome> {
  let outcome = toToolOutcome(given);
  if (tool?.external && tool.toResult && !outcome.isError) {
    const { invocationId, toolCallId, parsed: args = call.args } = call;
    const convert = () => tool.toResult?.(given, { invocationId, toolCallId, args });
    try {
      outcome = toToolOutcome(await withEffects(caller.effects.call(convert)));
    } catch (error) {
      if (caller.shared.stopped) throw caller.shared.stopped;
      outcome = textOutcome(`The tool did run, but its result cannot be shown. ${errorMessage(error)}`, true);
    }
  }
  return checkResult(caller, call, outcome);
}
