// The commit of one effect's outcome can also hold the next effect's intent, so that a turn takes two commits, not
// five. It does so only if the steps between would have nothing to decide and call no code of the application's.
import { nextBatchSteps, overThreshold } from "@keelson/core/internal";
import { agentOf, captureOf, providerContextOf } from "../lane/configuration.ts";
import type { Transaction } from "../lane/transaction.ts";
import { intendRequest } from "./assistant.ts";
import { limitFailure } from "./checkpoint.ts";
import type { Drive } from "./drive.ts";
import { type Start, startPlainCalls } from "./tools/start-calls.ts";

/** A direct listener to one of these may stop, steer or reconfigure the lane, and count on that for the next effect. */
const OUTCOME_EVENTS = [
  "tool_end",
  "usage",
  "message_start",
  "message_end",
  "entry_added",
  "turn_end",
  "retry_end",
];

/** From a response to its tool calls. Returns those that are to run. */
export function runOnToTools(tx: Transaction, drive: Drive): Start[] | undefined {
  const { hooks, config } = drive.hub;
  const { operation } = tx.state;
  const response = tx.placed.at(-1);
  if (operation?.state.at !== "tools" || response?.type !== "message" || mustPause(tx, drive))
    return undefined;
  if (hooks.has("before_tool") || typeof config.options.toolContext === "function") return undefined;
  const { batch, capture } = operation.state;
  const { refuse, run } = nextBatchSteps(batch, capture.activeToolNames, tx.now);
  if (refuse.length > 0 || run.length > operation.meta.settings.limits.maxParallelTools) return undefined;
  return startPlainCalls(tx, run, response.message);
}

/** From a batch's last result, past `checkpoint` and `assistant.ready`, to the next request. */
export function runOnToRequest(tx: Transaction, drive: Drive): void {
  const { lane, hub } = drive;
  const { meta, state } = tx.operation;
  if (state.at !== "checkpoint" || state.next !== "assistant" || tx.state.inbox.length > 0) return;
  if (mustPause(tx, drive) || shapesRequests(drive) || limitFailure(lane, tx)) return;
  const capture = captureOf(lane);
  const model = hub.findModel(capture.model);
  if (!model) return;
  const tokens = providerContextOf(lane, model, tx.placed).estimateTokens();
  if (overThreshold(tokens, meta.settings.compaction, model.contextWindow)) return;
  tx.amend({ capture });
  const intent = intendRequest(tx, model, 1);
  const { config } = hub;
  tx.onCommit(() => {
    drive.intended = { intent, model, config };
  });
}

function mustPause(tx: Transaction, { gateClosed, hub }: Drive): boolean {
  return tx.cancelled || gateClosed || hub.draining !== undefined || hub.bus.hasListener(OUTCOME_EVENTS);
}

function shapesRequests({ lane, hub: { config, hooks } }: Drive): boolean {
  if (typeof agentOf(lane)?.systemPrompt !== "string" || config.options.toProviderMessages) return true;
  return (
    Boolean(config.options.entryProjectors) || hooks.has("transform_context") || hooks.has("before_request")
  );
}
