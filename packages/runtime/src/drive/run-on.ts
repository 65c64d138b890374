import { overThreshold } from "@keelson/core/internal";
import { agentOf, captureOf, providerContextOf } from "../lane/configuration.ts";
import type { Transaction } from "../lane/transaction.ts";
import { intendRequest } from "./assistant.ts";
import { limitFailure } from "./checkpoint.ts";
import type { Drive } from "./drive.ts";

/** A direct listener to one of these may steer or reconfigure the lane, and count on that for the next request. */
const END_OF_TURN = ["tool_end", "usage", "message_start", "message_end", "entry_added", "turn_end"];

/**
 * Lets the commit that ends a turn also hold the next request's intent, which saves two commits in five. It does so
 * only if `checkpoint` and `assistant.ready` would have nothing to do and call no code of the application's.
 */
export function runOn(tx: Transaction, drive: Drive): void {
  const { lane, hub } = drive;
  const { meta, state } = tx.operation;
  if (state.at !== "checkpoint" || state.next !== "assistant" || tx.state.inbox.length > 0) return;
  if (tx.cancelled || drive.gateClosed || hub.draining || callsBack(drive) || limitFailure(lane, tx)) return;
  const capture = captureOf(lane);
  const model = hub.findModel(capture.model);
  if (!model) return;
  const tokens = providerContextOf(lane, model, tx.placed).estimateTokens();
  if (overThreshold(tokens, meta.settings.compaction, model.contextWindow)) return;
  tx.amend({ capture });
  const intent = intendRequest(tx, model, 1);
  tx.onCommit(() => {
    drive.intended = { intent, model };
  });
}

function callsBack({ lane, hub: { config, hooks, bus } }: Drive): boolean {
  if (typeof agentOf(lane)?.systemPrompt !== "string" || config.options.toProviderMessages) return true;
  if (config.options.entryProjectors || hooks.has("transform_context") || hooks.has("before_request"))
    return true;
  return bus.hasListener(END_OF_TURN);
}
