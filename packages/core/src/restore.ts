// Reads stored state back: the inverse of `stateWrites`. It checks that each part is there and is what it should be,
// so that damage is one `HarnessFault` here and not a wrong step later.

import {
  BACKGROUND_CONTEXT,
  type Context,
  frozen,
  isJsonObject,
  laneHead,
  lanePins,
  type Scanned,
  type SessionReader,
  usageOf,
  type ValueAddress,
} from "@keelson/session";
import { HarnessFault } from "./fault.ts";
import { holdCall } from "./left-out.ts";
import { restoreTimers } from "./restore-timers.ts";
import { addresses, type StoredTally } from "./state/addresses.ts";
import { type ClassifiedOperation, type ConfiguredLane, classified } from "./state/family.ts";
import type { InboxItem } from "./state/inbox.ts";
import type { LaneState } from "./state/lane-state.ts";
import type { Operation, OperationKind, OperationPhase, Tally } from "./state/operation.ts";
import type { OperationResult } from "./state/outcome.ts";
import { type LaneConfiguration, withPins } from "./state/settings.ts";
import { isOpenCall, type ToolCallState } from "./state/tool-batch.ts";

const RUN: OperationKind[] = ["run"];
const ANY: OperationKind[] = ["run", "compaction", "navigation"];
const REQUEST = ["request.responseId", "request.usageId", "request.model"];

/** The operations that can be in each state, and the fields that it cannot do without. */
const STATES: Record<OperationPhase["at"], readonly [OperationKind[], ...string[]]> = {
  starting: [RUN],
  checkpoint: [RUN, "next"],
  "assistant.ready": [RUN, "attempt"],
  "assistant.effect_pending": [RUN, "attempt", ...REQUEST],
  "assistant.retry_wait": [RUN, "attempt", "notBefore"],
  tools: [RUN, "responseId", "callCount"],
  "deferred.suspended": [RUN, "sourceId", "handle", "poll"],
  "deferred.effect_pending": [RUN, "sourceId", "handle", "poll", ...REQUEST],
  "summary.deciding": [ANY, "task.goal"],
  "summary.ready": [ANY, "task.goal", "attempt"],
  "summary.effect_pending": [ANY, "task.goal", "attempt"],
  "summary.retry_wait": [ANY, "task.goal", "attempt", "notBefore"],
  "navigation.ready_to_commit": [["navigation"], "targetId"],
};
const META = ["kind", "startedAt", "settings.limits.maxTurns", "settings.compaction"];
const CAPTURE = [
  "model.provider",
  "model.modelId",
  "activeToolNames.length",
  "streamOptions",
  "retry.maxAttempts",
];
const TALLY = ["turns", "reminders", "usage.cost"];
const CALL = ["invocationId", "toolName", "contentIndex", "status"];

/** The names of the lanes that have an open operation. */
export function readOpenLaneNames(reader: SessionReader, context: Context): Promise<string[]> {
  return namesUnder(reader, addresses.pending(""), context);
}

/** The rest of each key under a prefix. */
export async function namesUnder(
  reader: SessionReader,
  prefix: ValueAddress<unknown>,
  context?: Context,
): Promise<string[]> {
  return (await reader.scanValues(prefix, context)).map(({ key }) => key.slice(prefix.key.length));
}

/**
 * Reads a lane's state, if the session has that lane.
 * @param skipsInbox The inbox and the timers, which can be large, are given as empty.
 */
export async function restoreLane(
  reader: SessionReader,
  name: string,
  context: Context,
  skipsInbox = false,
): Promise<LaneState | undefined> {
  const head = await reader.getValue(laneHead(name), context);
  // Each read is a round trip, and a head that counts its inbox also says whether there are pins.
  const hasNoPins = head?.queued !== undefined && !head.pinned;
  const pins = hasNoPins ? undefined : await reader.getValue(lanePins(name), context);
  if (head === undefined) {
    if (pins !== undefined) throw HarnessFault.corrupt(name, laneHead(name));
    return undefined;
  }
  if (typeof head?.tipId !== "string" && head?.tipId !== null)
    throw HarnessFault.corrupt(name, laneHead(name), "names no tip");
  const { tipId, operationId, lastOperationId, queued, pinned } = head;
  if (pins === undefined ? pinned : !isJsonObject(pins)) throw HarnessFault.corrupt(name, lanePins(name));
  const inbox = skipsInbox || queued === 0 ? [] : await restoreInbox(reader, name, queued ?? 0, context);
  const timerTally = skipsInbox ? undefined : head.timers;
  const timers = timerTally && (await restoreTimers(reader, name, timerTally, context));
  const operation =
    operationId === undefined ? null : await restoreOperation(reader, name, operationId, head.tally, context);
  const lastResult =
    lastOperationId === undefined ? null : await readResult(reader, lastOperationId, context);
  if (lastResult === undefined || (lastResult && lastResult.runId !== lastOperationId))
    throw HarnessFault.corrupt(name, addresses.result(lastOperationId ?? ""));
  const family = head.background ? await restoreBackground(reader, name, context) : undefined;
  const unindexed = (operation !== null && queued === undefined) || undefined;
  return frozen({
    name,
    tipId,
    pins: pins ?? {},
    inbox,
    timers,
    timerTally,
    operation,
    lastResult,
    rerunId: head.rerunId,
    unindexed,
    ...family,
  });
}

/**
 * Reads a lane's open operation, with the runs that work for it, in the shape that the classifier takes.
 * @param defaults What the lane follows unless it has pinned its own. If left out, what the operation last used.
 */
export async function readOperation(
  reader: SessionReader,
  lane: string,
  defaults: Partial<LaneConfiguration> = {},
  context: Context = BACKGROUND_CONTEXT,
): Promise<ClassifiedOperation | undefined> {
  const own = configured(await restoreLane(reader, lane, context), defaults);
  const state = own?.state.operation?.state;
  const hasStarted =
    state?.at === "tools" && state.batch.calls.some(({ status }) => status === "effect_pending");
  return own && classified(own, hasStarted ? await readOpenLanes(reader, context, { except: lane }) : []);
}

/** Every open operation of a session, by lane. It reads no history and no inbox, so it cannot tell what is `blocked`. */
export async function readOperations(
  reader: SessionReader,
  context: Context = BACKGROUND_CONTEXT,
): Promise<Map<string, ClassifiedOperation>> {
  const lanes = await readOpenLanes(reader, context, { skipsInbox: true });
  return new Map(lanes.map((lane) => [lane.state.name, classified(lane, lanes) as ClassifiedOperation]));
}

async function readOpenLanes(
  reader: SessionReader,
  context: Context,
  { except, skipsInbox }: { readonly except?: string; readonly skipsInbox?: boolean },
): Promise<ConfiguredLane[]> {
  const lanes: ConfiguredLane[] = [];
  for (const name of await readOpenLaneNames(reader, context)) {
    if (name === except) continue;
    const lane = configured(await restoreLane(reader, name, context, skipsInbox));
    if (!lane) throw HarnessFault.corrupt(name, laneHead(name), "names no open operation");
    lanes.push(lane);
  }
  return lanes;
}

function configured(
  state: LaneState | undefined,
  defaults?: Partial<LaneConfiguration>,
): ConfiguredLane | undefined {
  if (!state?.operation) return undefined;
  return { state, configuration: withPins({ ...state.operation.state.capture, ...defaults }, state.pins) };
}

/** Reads the result of an operation, if it has ended. */
export async function readResult(
  reader: SessionReader,
  operationId: string,
  context: Context = BACKGROUND_CONTEXT,
): Promise<OperationResult | undefined> {
  const stored = await reader.getValue(addresses.result(operationId), context);
  if (!stored) return undefined;
  const { finalEntryId, unpricedTokens: _unpriced, previousId: _previous, ...result } = stored;
  if (finalEntryId === undefined) return frozen(result);
  const entry = await reader.getEntry(finalEntryId, context);
  if (entry?.type !== "message" || entry.message.role !== "assistant") {
    throw HarnessFault.corrupt(stored.lane, finalEntryId, "is not the response that its result names");
  }
  return frozen({ ...result, finalMessage: entry.message });
}

async function restoreBackground(reader: SessionReader, lane: string, context: Context) {
  const background = await reader.getValue(addresses.background(lane), context);
  const budgets = await reader.getValue(addresses.budgets(lane), context);
  if (background !== undefined && !(Array.isArray(background) && background.every((child) => child?.lane)))
    throw HarnessFault.corrupt(lane, addresses.background(lane), "is not a list of subagents");
  if (!isJsonObject(budgets) || !Object.values(budgets).every((budget) => budget?.limits && budget.usage))
    throw HarnessFault.corrupt(lane, addresses.budgets(lane));
  return { background, budgets };
}

async function restoreInbox(
  reader: SessionReader,
  lane: string,
  count: number,
  context: Context,
): Promise<InboxItem[]> {
  const found: Scanned<InboxItem>[] = [];
  const { namespace } = addresses.inboxItem(lane);
  for await (const stored of reader.walkValues(addresses.inboxItem(lane), context)) {
    const { key, value: item } = stored;
    const body = item?.body;
    const fits =
      body?.type === "message"
        ? body.message && ["steer", "followUp", "nextRun", "write"].includes(item.kind)
        : body?.type === "custom" && item.kind === "write";
    if (!fits || key !== addresses.inboxItem(lane, item.entryId).key) {
      throw HarnessFault.corrupt(lane, { namespace, key }, "is not an item of its queue");
    }
    found.push(stored);
  }
  if (found.length < count)
    throw HarnessFault.corrupt(
      lane,
      addresses.inboxItem(lane),
      `holds ${found.length} of its ${count} items`,
    );
  return found.sort((a, b) => a.seq - b.seq).map(({ value }) => value);
}

async function restoreOperation(
  reader: SessionReader,
  lane: string,
  id: string,
  tally: unknown,
  context: Context,
): Promise<Operation> {
  const checked = <T>(address: ValueAddress<unknown>, found: T | undefined, paths: readonly string[]): T => {
    if (!found) throw HarnessFault.corrupt(lane, address);
    const lacking = paths.find((path) => path.split(".").reduce<unknown>(field, found) === undefined);
    if (lacking) throw HarnessFault.corrupt(lane, address, `lacks its ${lacking}`);
    return found;
  };
  const need = async <T>(address: ValueAddress<T>, paths: readonly string[] = []) =>
    checked(address, await reader.getValue(address, context), paths);
  const meta = await need(addresses.meta(id));
  const stored = await need(addresses.state(id));
  if (meta.id !== id) throw HarnessFault.corrupt(lane, addresses.meta(id), "belongs to another operation");
  const [kinds, ...fields] = Object.hasOwn(STATES, stored.at) ? STATES[stored.at] : [];
  if (!kinds?.includes(meta.kind))
    throw HarnessFault.corrupt(lane, addresses.state(id), `is not a state of a ${meta.kind}`);
  checked(addresses.meta(id), meta, META);
  checked(addresses.state(id), stored, ["control.status", "turn", ...fields]);
  const recaptured = await reader.getValue(addresses.capture(id), context);
  const apart = {
    capture:
      meta.capture && recaptured === undefined
        ? checked(addresses.meta(id), meta.capture, CAPTURE)
        : checked(addresses.capture(id), recaptured, CAPTURE),
    tally: meta.capture ? tallyFrom(tally, lane) : await need(addresses.tally(id), TALLY),
  };
  if (stored.at !== "tools") return { meta, state: { ...stored, ...apart } };

  const { responseId, sequential, callCount, firstCall, ...rest } = stored;
  const byKey = new Map<string, ToolCallState>();
  for await (const { key, value } of reader.walkValues(addresses.call(responseId), context)) {
    const hasResult = value?.status === "outcome_ready" && value.result?.message;
    byKey.set(key, hasResult ? holdCall(value, callCount) : value);
  }
  const calls = Array.from({ length: callCount }, (_, index) => {
    const isInState = index === 0 && meta.capture !== undefined;
    const address = isInState ? addresses.state(id) : addresses.call(responseId, index);
    const call = checked(address, isInState ? firstCall : byKey.get(address.key), CALL);
    const started = isOpenCall(call) && call.status !== "planned";
    if (started && !call.args) throw HarnessFault.corrupt(lane, address, "lacks its arguments");
    if (call.status === "outcome_ready" && call.result?.message?.role !== "toolResult") {
      throw HarnessFault.corrupt(lane, address, "lacks its result");
    }
    return call;
  });
  return { meta, state: { ...rest, ...apart, batch: { responseId, sequential, calls } } };
}

function tallyFrom(inHead: unknown, lane: string): Tally {
  const tally = inHead as StoredTally | null | undefined;
  if (tally?.turns === undefined || tally.reminders === undefined || !Array.isArray(tally.usage))
    throw HarnessFault.corrupt(lane, laneHead(lane), "lacks its operation's tally");
  return { ...tally, usage: usageOf(tally.usage) };
}

function field(holder: unknown, name: string): unknown {
  return (holder as Record<string, unknown> | null | undefined)?.[name];
}
