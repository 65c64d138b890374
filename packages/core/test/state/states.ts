// Small states, built by hand, so that a test can put an operation exactly where it wants it, and damage what is stored.
import { emptyLane, restoreLane, stateWrites } from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, memoryRepo, write, ZERO_USAGE } from "@keelson/session";
import { expect } from "vitest";

export const CONTEXT = BACKGROUND_CONTEXT;
export const NOW = 1000;
export const MODEL = { provider: "p", modelId: "m" };
export const CONFIGURATION = { model: MODEL, thinkingLevel: "off", activeToolNames: ["pay"] };
export const CAPTURE = {
  ...CONFIGURATION,
  streamOptions: {},
  retry: { maxAttempts: 3, baseDelayMs: 100, maxDelayMs: 500 },
};
export const SETTINGS = { steeringMode: "all", followUpMode: "all", limits: { maxTurns: 9 }, compaction: {} };
export const TALLY = { turns: 0, reminders: 0, usage: ZERO_USAGE };
export const RUNNING = { status: "running" };
export const ABORTED = { status: "cancel_requested", drained: { steer: [], followUp: [] } };
export const HANDLE = { provider: "p", modelId: "batch", api: "a", id: "job" };
export const ARGS = { cents: 5 };

const request = { responseId: "response", usageId: "usage", model: MODEL };
const deferred = { sourceId: "response", handle: HANDLE, poll: 2 };
const task = { goal: { kind: "compaction" } };

/** The statuses of a call. */
export const planned = { status: "planned" };
export const asked = { status: "awaiting_approval", args: ARGS };
export const started = { status: "effect_pending", args: ARGS, replay: "safe", replays: 0 };
export const handedOut = { status: "awaiting_result", args: ARGS };
export const ready = { status: "outcome_ready", result: { message: { role: "toolResult", content: [] } } };
export const completed = { status: "completed" };
export const approved = { ...asked, approval: { decision: "approved" } };
export const stoppedFor = (...waits) => ({ ...started, suspended: true, waits });
export const asleep = (until) => stoppedFor({ kind: "sleep", name: "nap", seq: 1, until });
export const delegating = { ...started, suspended: true, wait: { kind: "child", lane: "child" } };

/** The state `tools`, with calls of `pay` by their ids. */
export function tools(calls, sequential = false) {
  const whole = Object.entries(calls).map(([invocationId, call], contentIndex) => ({
    invocationId,
    toolName: "pay",
    contentIndex,
    ...call,
  }));
  return { at: "tools", batch: { responseId: "response", sequential, calls: whole } };
}

/** Each of the 13 states, with no more than it needs. */
export const AT = Object.fromEntries(
  [
    { at: "starting" },
    { at: "checkpoint", next: "assistant" },
    { at: "assistant.ready", attempt: 1 },
    { at: "assistant.effect_pending", attempt: 1, request },
    { at: "assistant.retry_wait", attempt: 2, notBefore: 2000 },
    tools({ a: planned }),
    { at: "deferred.suspended", ...deferred },
    { at: "deferred.effect_pending", ...deferred, request },
    { at: "summary.deciding", task },
    { at: "summary.ready", task, attempt: 1 },
    { at: "summary.effect_pending", task, attempt: 1 },
    { at: "summary.retry_wait", task, attempt: 2, notBefore: 2000 },
    { at: "navigation.ready_to_commit", targetId: null },
  ].map((phase) => [phase.at, phase]),
);

export const retrying = (fields = {}) => ({ ...AT["assistant.retry_wait"], ...fields });
export const polling = (fields = {}) => ({ ...AT["deferred.suspended"], ...fields });

/** The run `op`, which began at 100. */
export const operation = (phase, meta = {}) => ({
  meta: { id: "op", kind: "run", startedAt: 100, settings: SETTINGS, capture: CAPTURE, ...meta },
  state: { control: RUNNING, capture: CAPTURE, tally: TALLY, turn: {}, ...phase },
});

/** As the classifier takes it. `children` has the runs that work for each call. */
export const family = (phase, children = undefined, meta = {}) => ({
  ...operation(phase, meta),
  configuration: CONFIGURATION,
  inbox: [],
  children,
});
export const childAt = (phase, meta = {}) => ({ lane: "child", ...family(phase, undefined, meta) });

const EMPTY = emptyLane("main");
export const lane = (fields = {}) => ({ ...EMPTY, ...fields });
export const laneAt = (phase, meta = {}, fields = {}) =>
  lane({ operation: operation(phase, meta), ...fields });

/** The same lane and operation, with these fields of its state changed. */
export const moved = (from, fields) => ({
  ...from,
  operation: { ...from.operation, state: { ...from.operation.state, ...fields } },
});

/** The same, with these calls of its batch changed. The others stay the very same objects. */
export function withCalls(from, changes) {
  const { batch } = from.operation.state;
  const calls = batch.calls.map((call) => {
    const { invocationId, toolName, contentIndex } = call;
    return changes[invocationId] ? { invocationId, toolName, contentIndex, ...changes[invocationId] } : call;
  });
  return moved(from, { batch: { ...batch, calls } });
}

export const item = (entryId, kind = "followUp", { actor, metadata, ...fields } = {}) => ({
  entryId,
  kind,
  bytes: 1,
  body: { type: "message", message: { role: "user", content: entryId }, actor, metadata },
  ...fields,
});

export const delayed = (id, at, seq, bytes = 1) => ({
  kind: "delayed",
  key: `delayed/${id}`,
  entryId: id,
  sendId: id,
  whenBusy: "followUp",
  message: { role: "user", content: id },
  at,
  seq,
  bytes,
});

export const schedule = (name, at, seq) => ({
  kind: "schedule",
  key: `schedule/${name}`,
  name,
  cron: "0 * * * *",
  timezone: "UTC",
  message: { role: "user", content: name },
  at,
  seq,
  bytes: 1,
});

export const said = (message) => ({ type: "message", message });
export const response = (...names) => ({
  role: "assistant",
  content: names.map((name) => ({ type: "toolCall", name, arguments: ARGS })),
});

/** Entries by their ids, each the child of the one before it. */
export const branch = (bodies, parentId = null) =>
  Object.entries(bodies).map(([id, body], index, all) => ({
    id,
    parentId: all[index - 1]?.[0] ?? parentId,
    timestamp: 1,
    ...body,
  }));

/** A session in memory that holds these lanes and entries. */
export async function stored(lanes, entries = []) {
  const session = await memoryRepo().create();
  await session.commit([
    ...entries.map(write.entry),
    ...lanes.flatMap((each) => stateWrites(undefined, each)),
  ]);
  return session;
}

/** Sets a field of a stored value, by its path. With no `value`, the field is taken away. */
export async function damage(session, address, path, value = undefined) {
  const copy = structuredClone(await session.getValue(address));
  const names = path.split(".");
  const last = names.pop();
  names.reduce((holder, name) => holder[name], copy)[last] = value;
  await session.setValue(address, copy);
}

/** A reader that lists in `reads` each call of it, with the namespace or the entry that it starts from. */
export function watched(session) {
  const reader = { reads: [] };
  for (const method of ["getEntry", "getValue", "scanValues", "walkValues", "walkBranch", "walkList"])
    reader[method] = (what, context) => {
      reader.reads.push(`${method} ${what.namespace ?? what.from ?? what}`);
      return session[method](what, context);
    };
  return reader;
}

export async function all(items) {
  const found = [];
  for await (const each of items) found.push(each);
  return found;
}

/** What a `HarnessFault` for damage matches. */
export const corrupt = (problem, name = "main") => ({
  name: "HarnessFault",
  message: `Lane "${name}" is corrupt: ${problem}. Restore the session from a backup, or fork it to keep its history.`,
});

export const restore = (session) => restoreLane(session, "main", CONTEXT);

/** `main` cannot be restored, and the fault names this value. */
export const refuses = (session, { namespace, key }, problem = "is missing") =>
  expect(restore(session)).rejects.toMatchObject(corrupt(`${namespace}/${key} ${problem}`));

/** A time or a `seq`, as a key has it. */
export const padded = (number) => String(number).padStart(16, "0");
