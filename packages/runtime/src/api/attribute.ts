// Who a run acts for, when it goes on from other work: a subagent's from its parent's, and a `continue` from the history.
import { meetsIfActor } from "@keelson/core/internal";
import { type Attribution, attributionOf, type Context, type Entry } from "@keelson/session";
import type { Transaction } from "../commit/committer.ts";
import { ActorMismatch } from "../errors.ts";
import type { CheckedRequest } from "./request.ts";

/**
 * The attribution of a run that is being accepted. One that names another actor inherits nothing.
 * @param branch The transcript that it starts from, if that is not the tip's.
 * @throws ActorMismatch
 */
export async function attributeRun(
  tx: Transaction,
  request: Extract<CheckedRequest, { kind: "run" }>,
  branch: readonly Entry[] | undefined,
  context: Context,
): Promise<Attribution> {
  const { parent, continues, ifActor } = request;
  let source: Attribution = {};
  if (parent) source = tx.lane.shared.lanes.get(parent.lane)?.state.operation?.meta ?? {};
  else if (continues) source = await lastToAsk(tx, branch ?? tx.lane.transcript, context);
  const { actor = source.actor, metadata = actor === source.actor ? source.metadata : undefined } = request;
  if (!meetsIfActor({ actor }, ifActor)) throw new ActorMismatch(tx.state.name);
  return { actor, metadata };
}

/** Whose words a transcript leaves to be answered: those of the run that ended there, or of its newest user message. */
async function lastToAsk(
  tx: Transaction,
  transcript: readonly Entry[],
  context: Context,
): Promise<Attribution> {
  const { lastResult } = tx.state;
  const askerAt = (entry: Entry): Attribution | undefined => {
    if (lastResult?.operation === "run" && lastResult.tipId === entry.id) return lastResult;
    return entry.type === "message" && entry.message.role === "user" ? entry : undefined;
  };
  const held = transcript.findLast(askerAt);
  if (held) return attributionOf(askerAt(held) as Attribution);
  // A compaction keeps messages without their attribution.
  const from = transcript[0]?.parentId;
  for await (const entry of from ? tx.lane.shared.session.walkBranch({ from }, context) : []) {
    const asker = askerAt(entry);
    if (asker) return attributionOf(asker);
  }
  return {};
}
