import {
  BACKGROUND_CONTEXT,
  type Context,
  frozen,
  type LaneHead,
  laneHead,
  lanePins,
  type SessionReader,
  type ValueAddress,
} from "@keelson/session";
import type { ClassifiedOperation } from "./classify.ts";
import { HarnessFault } from "./fault.ts";
import { addresses } from "./state/addresses.ts";
import type { InboxItem } from "./state/inbox.ts";
import type { LaneState } from "./state/lane-state.ts";
import type { Operation, OperationKind, OperationPhase } from "./state/operation.ts";
import type { OperationResult } from "./state/outcome.ts";
import type { LaneConfiguration } from "./state/settings.ts";

const RUN: OperationKind[] = ["run"];
const ANY: OperationKind[] = ["run", "compaction", "navigation"];
const KINDS_AT: Record<OperationPhase["at"], OperationKind[]> = {
  starting: RUN,
  checkpoint: RUN,
  "assistant.ready": RUN,
  "assistant.effect_pending": RUN,
  "assistant.retry_wait": RUN,
  tools: RUN,
  "deferred.suspended": RUN,
  "deferred.effect_pending": RUN,
  "summary.deciding": ANY,
  "summary.ready": ANY,
  "summary.effect_pending": ANY,
  "summary.retry_wait": ANY,
  "navigation.ready_to_commit": ["navigation"],
};

/** Reads a lane's state back: the inverse of `stateWrites`. */
export async function restoreLane(
  reader: SessionReader,
  name: string,
  head: LaneHead,
  context: Context,
): Promise<LaneState> {
  const { tipId, operationId, lastOperationId } = head;
  const pins = (await reader.getValue(lanePins(name), context)) ?? {};
  const inbox = await restoreInbox(reader, name, context);
  const operation =
    operationId === undefined ? null : await restoreOperation(reader, name, operationId, context);
  const lastResult =
    lastOperationId === undefined ? null : await readResult(reader, lastOperationId, context);
  if (lastResult === undefined) throw HarnessFault.corrupt(name, addresses.result(lastOperationId ?? ""));
  return frozen({ name, tipId, pins, inbox, operation, lastResult });
}

/**
 * Reads a lane's open operation, in the shape that the classifier takes.
 * @param defaults What the lane follows unless it has pinned its own. If left out, what the operation last used.
 */
export async function readOperation(
  reader: SessionReader,
  lane: string,
  defaults: Partial<LaneConfiguration> = {},
  context: Context = BACKGROUND_CONTEXT,
): Promise<ClassifiedOperation | undefined> {
  const head = await reader.getValue(laneHead(lane), context);
  if (!head) return undefined;
  const { operation, pins, inbox } = await restoreLane(reader, lane, head, context);
  if (!operation) return undefined;
  const { model, thinkingLevel, activeToolNames } = { ...operation.state.capture, ...defaults, ...pins };
  return { ...operation, configuration: { model, thinkingLevel, activeToolNames }, inbox };
}

/** Reads the result of an operation, if it has ended. */
export async function readResult(
  reader: SessionReader,
  operationId: string,
  context: Context = BACKGROUND_CONTEXT,
): Promise<OperationResult | undefined> {
  const stored = await reader.getValue(addresses.result(operationId), context);
  if (!stored) return undefined;
  const { finalEntryId, ...result } = stored;
  if (finalEntryId === undefined) return stored;
  const entry = await reader.getEntry(finalEntryId, context);
  if (entry?.type !== "message" || entry.message.role !== "assistant") {
    throw HarnessFault.corrupt(stored.lane, finalEntryId, "is not the response that its result names");
  }
  return frozen({ ...result, finalMessage: entry.message });
}

async function restoreInbox(reader: SessionReader, lane: string, context: Context): Promise<InboxItem[]> {
  const found = await reader.scanValues(addresses.inboxItem(lane), context);
  const { namespace } = addresses.inboxItem(lane);
  for (const { key, value: item } of found) {
    const body = item?.body;
    const fits =
      body?.type === "message"
        ? body.message && ["steer", "followUp", "nextRun", "write"].includes(item.kind)
        : body?.type === "custom" && item.kind === "write";
    if (!fits || key !== addresses.inboxItem(lane, item.entryId).key) {
      throw HarnessFault.corrupt(lane, { namespace, key }, "is not an item of its queue");
    }
  }
  return found.sort((a, b) => a.seq - b.seq).map(({ value }) => value);
}

async function restoreOperation(
  reader: SessionReader,
  lane: string,
  id: string,
  context: Context,
): Promise<Operation> {
  const need = async <T>(address: ValueAddress<T>) => {
    const found = await reader.getValue(address, context);
    if (!found) throw HarnessFault.corrupt(lane, address);
    return found;
  };
  const meta = await need(addresses.meta(id));
  const stored = await need(addresses.state(id));
  const apart = { capture: await need(addresses.capture(id)), tally: await need(addresses.tally(id)) };
  if (meta.id !== id) throw HarnessFault.corrupt(lane, addresses.meta(id), "belongs to another operation");
  if (!KINDS_AT[stored.at]?.includes(meta.kind)) {
    throw HarnessFault.corrupt(lane, addresses.state(id), `is not a state of a ${meta.kind}`);
  }
  if (stored.at !== "tools") return { meta, state: { ...stored, ...apart } };

  const { responseId, sequential, callCount, ...rest } = stored;
  const found = await reader.scanValues(addresses.call(responseId), context);
  const byKey = new Map(found.map(({ key, value }) => [key, value]));
  const calls = Array.from({ length: callCount }, (_, index) => {
    const address = addresses.call(responseId, index);
    const call = byKey.get(address.key);
    if (!call) throw HarnessFault.corrupt(lane, address);
    const started = call.status === "awaiting_approval" || call.status === "effect_pending";
    if (started && !call.args) throw HarnessFault.corrupt(lane, address, "lacks its arguments");
    if (call.status === "outcome_ready" && call.result?.message?.role !== "toolResult") {
      throw HarnessFault.corrupt(lane, address, "lacks its result");
    }
    return call;
  });
  return { meta, state: { ...rest, ...apart, batch: { responseId, sequential, calls } } };
}
