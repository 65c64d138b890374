// Lays out a stored session record by record, so that a reader's test can state exactly what the reader finds.
import { addresses, emptyLane, stateWrites } from "@keelson/core/internal";
import { completeUsage, lanePins, memoryRepo, write } from "@keelson/session";

export const MODEL = { provider: "p", modelId: "m" };
export const CONFIGURATION = { model: MODEL, thinkingLevel: "high", activeToolNames: ["pay", "helper"] };
export const ABORTING = { status: "cancel_requested", drained: { steer: [], followUp: [] } };
export const MIB = 1024 * 1024;

/** A Context whose caller has gone. */
export const GONE = { abortSignal: AbortSignal.abort(new Error("The caller has gone.")) };

/**
 * A new session with these records, in this order. An entry follows the one before it, unless it has a `parentId`.
 * A function is given the last entry's id and the last `seq`, and gives writes.
 */
export async function sessionOf(records, repo = memoryRepo(), id = "s") {
  const session = await repo.create({ id });
  let tipId = null;
  for (const record of records.flat()) {
    if (typeof record === "function") await session.commit([record(tipId, session.lastSeq)].flat());
    else await session.commit([record.id ? write.entry({ parentId: tipId, ...record }) : record]);
    tipId = record.id ?? tipId;
  }
  return session;
}

/** A store with these sessions, by id. */
export async function repoOf(sessions) {
  const repo = memoryRepo();
  for (const [id, records] of Object.entries(sessions)) await (await sessionOf(records, repo, id)).close();
  return repo;
}

/** An id that carries its time, as those of requests and calls do. */
export function idAt(time, serial = 0) {
  const clock = time.toString(16).padStart(12, "0");
  return `${clock.slice(0, 8)}-${clock.slice(8)}-7000-8000-${String(serial).padStart(12, "0")}`;
}

export const set = write.set;
export const text = (words) => ({ type: "text", text: words });
export const usage = (tokens, costUsd = 0) => completeUsage({ input: tokens, cost: { input: costUsd } });
export const toolCall = (id, args = {}, name = "pay") => ({ type: "toolCall", id, name, arguments: args });

const messageEntry = (id, timestamp, defaults, { message, ...fields } = {}) => ({
  id,
  timestamp,
  type: "message",
  message: { ...defaults, timestamp, ...message },
  ...fields,
});

/** A person's message. Like the next two, it takes more fields for the entry, and under `message` for its message. */
export const prompt = (id, at, words = id, fields) =>
  messageEntry(id, at, { role: "user", content: [text(words)] }, fields);

export function response(id, at, content = [text(id)], fields) {
  const origin = { api: "api", provider: "p", model: "m" };
  return messageEntry(
    id,
    at,
    { role: "assistant", content, ...origin, usage: usage(0), stopReason: "stop" },
    fields,
  );
}

/** The result of the call that has the same id. */
export function result(id, at, words = id, fields) {
  const call = { toolCallId: id, toolName: "pay" };
  return messageEntry(
    id,
    at,
    { role: "toolResult", ...call, content: [text(words)], isError: false },
    fields,
  );
}

export const custom = (id, timestamp, fields) => ({
  id,
  timestamp,
  type: "custom",
  customType: "note",
  data: id,
  ...fields,
});

export function compaction(id, timestamp, retained = [], fields) {
  const retainedTail = retained.map((each) => each.message ?? each);
  return { id, timestamp, type: "compaction", summary: id, retainedTail, tokensBefore: 9, ...fields };
}

/** A row of the ledger. */
export const charge = (timestamp, fields) => (_tipId, lastSeq) =>
  write.usage({
    id: `row${lastSeq}`,
    timestamp,
    lane: "main",
    runId: "run",
    source: "assistant",
    usage: usage(0),
    ...fields,
  });

/** A mark of a run. A pickup comes after all that is stored before it. */
export const mark =
  (kind, at, fields, runId = "run") =>
  (_tipId, lastSeq) =>
    set(addresses.mark(runId, lastSeq + 1), {
      kind,
      at,
      ...(kind === "pickup" && { afterSeq: lastSeq }),
      ...fields,
    });

/** The result of a run that ended at the last entry. */
export const ended = (runId, fields) => (tipId) =>
  set(addresses.result(runId), {
    runId,
    operation: "run",
    lane: "main",
    kind: "completed",
    startedAt: 0,
    endedAt: 100_000,
    fromTipId: null,
    tipId,
    usage: usage(0),
    ...fields,
  });

/** A lane at the last entry. */
export const lane = (name, fields) => (tipId) =>
  stateWrites(undefined, { ...emptyLane(name), tipId, ...fields });

/** Says that a lane is a subagent's. */
export const pinned = (name, profile = "helper") => set(lanePins(name), { profile });

/** A run in this state. */
export function operation(state, meta) {
  const retry = { maxAttempts: 3, baseDelayMs: 100, maxDelayMs: 60_000 };
  const capture = { ...CONFIGURATION, streamOptions: {}, retry };
  const settings = { limits: { maxTurns: 9 }, compaction: {} };
  const tally = { turns: 0, reminders: 0, usage: usage(0) };
  return {
    meta: { id: "run", kind: "run", startedAt: 0, fromTipId: null, settings, capture, ...meta },
    state: { at: "starting", control: { status: "running" }, turn: {}, capture, tally, ...state },
  };
}

/** A lane at the last entry, whose run is in this state. */
export const open = (state, meta, name = "main", fields = {}) =>
  lane(name, { operation: operation(state, meta), ...fields });

/** The state of a run that is among these calls of the response `ask`. */
export const among = (...calls) => ({
  at: "tools",
  batch: {
    responseId: "ask",
    sequential: false,
    calls: calls.map((each, contentIndex) => ({ ...each, contentIndex })),
  },
});

export const call = (invocationId, status, fields) => ({
  invocationId,
  toolCallId: invocationId,
  toolName: "pay",
  status,
  args: { sum: 5 },
  ...(status === "effect_pending" && { replay: "safe", replays: 0 }),
  ...fields,
});

/** A call that has this result, which is no entry yet. */
export const finished = ({ id, timestamp: _, ...body }) => call(id, "outcome_ready", { result: body });

/** The state of a run whose request went out at this time. */
export const requesting = (at) => ({
  at: "assistant.effect_pending",
  attempt: 1,
  request: { responseId: idAt(at), usageId: "usage", model: MODEL, api: "api" },
});

/** What links a subagent's run to its call, which has the same id. */
export const delegation = (id, fields) =>
  set(addresses.delegation(id), {
    name: "helper",
    task: "Look it up",
    taskId: "task",
    lane: `helper/${id}`,
    invocationId: id,
    parent: { lane: "main", runId: "run" },
    startedAt: 20,
    ...fields,
  });
