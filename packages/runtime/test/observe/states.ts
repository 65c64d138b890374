import { addresses, emptyLane, stateWrites } from "@keelson/core/internal";
import { newEntryId, write, ZERO_USAGE } from "@keelson/session";

/** The time at which a fake clock starts. */
export const NOW = Date.UTC(2030, 0, 1);
const MODEL = { provider: "scripted", modelId: "model" };
export const HANDLE = { ...MODEL, api: "scripted", id: "job" };
export const REQUEST = {
  responseId: newEntryId(NOW),
  usageId: newEntryId(NOW),
  model: MODEL,
  api: "scripted",
};
export const TASK = { goal: { kind: "compaction", reason: "threshold", keepFrom: null, tokensBefore: 9 } };

export const user = (content) => ({ role: "user", content, timestamp: NOW });
const assistant = (fields) => ({
  role: "assistant",
  content: [],
  api: "scripted",
  provider: "scripted",
  model: "model",
  usage: ZERO_USAGE,
  timestamp: NOW,
  ...fields,
});
export const result = (toolName) => ({
  role: "toolResult",
  toolCallId: `call-${toolName}`,
  toolName,
  content: [{ type: "text", text: "Done" }],
  isError: false,
  timestamp: NOW,
});

export const item = (kind, entryId, body = { type: "message", message: user(entryId) }) => ({
  kind,
  entryId,
  body,
  bytes: 1,
});

/** How far a call has come, by a short name. */
export const CALL = {
  planned: { status: "planned" },
  undecided: { status: "awaiting_approval", args: {} },
  approved: { status: "awaiting_approval", args: {}, approval: { decision: "approved", decidedAt: NOW } },
  denied: { status: "awaiting_approval", args: {}, approval: { decision: "denied", decidedAt: NOW } },
  unsafe: { status: "effect_pending", args: { n: 1 }, startedAt: NOW, replay: "never", replays: 0 },
  safe: { status: "effect_pending", args: { n: 1 }, startedAt: NOW, replay: "safe", replays: 0 },
  staged: { status: "outcome_ready", result: { type: "message", message: result("b") } },
  completed: { status: "completed" },
};

/** The `tools` state, from each tool's name to its call's progress. */
export function batch(progress) {
  const calls = Object.entries(progress).map(([toolName, state], contentIndex) => ({
    invocationId: `invocation-${contentIndex}`,
    toolCallId: `call-${toolName}`,
    toolName,
    contentIndex,
    ...state,
  }));
  return { at: "tools", batch: { responseId: "response", sequential: false, calls } };
}

export const deferred = (at = "deferred.suspended", more = {}) => ({
  at,
  sourceId: "response",
  handle: HANDLE,
  poll: 2,
  ...more,
});

/** The writes that leave lane `main` with operation `op` in this phase, and the entries that it names. */
export function storedLane(
  phase,
  { kind = "run", inbox = [], control = { status: "running" }, ...rest } = {},
) {
  const messages = { prompt: user("Go") };
  if (phase.handle) messages.response = assistant({ stopReason: "deferred", deferred: HANDLE });
  if (phase.batch) {
    const { calls } = phase.batch;
    const content = calls.map((call) => ({
      type: "toolCall",
      id: call.toolCallId,
      name: call.toolName,
      arguments: {},
    }));
    messages.response = assistant({ stopReason: "toolUse", content });
    for (const call of calls)
      if (call.status === "completed") messages[call.invocationId] = result(call.toolName);
  }
  const ids = Object.keys({ ...messages, ...rest.messages });
  const entries = ids.map((id, index) => {
    const message = rest.messages?.[id] ?? messages[id];
    const body = message.type ? message : { type: "message", message };
    return write.entry({ id, parentId: ids[index - 1] ?? null, timestamp: NOW, ...body });
  });
  const settings = {
    steeringMode: "all",
    followUpMode: "all",
    toolExecution: "parallel",
    limits: { maxTurns: 9, streamIdleMs: 1e6, abortGraceMs: 5, maxParallelTools: 9 },
    compaction: { enabled: true, reserveTokens: 9, keepRecentTokens: 9 },
  };
  const meta = { id: "op", kind, startedAt: NOW, fromTipId: null, settings, promptEntryIds: ["prompt"] };
  const capture = {
    model: MODEL,
    thinkingLevel: "off",
    activeToolNames: ["c", "b", "a"],
    streamOptions: {},
    retry: { maxAttempts: 5, baseDelayMs: 1000, maxDelayMs: 60_000 },
  };
  const state = {
    ...phase,
    control,
    capture,
    tally: { turns: 0, usage: ZERO_USAGE, reminders: 0 },
    turn: {},
  };
  const empty = { ...emptyLane("main"), pins: { model: MODEL } };
  const lane = { ...empty, tipId: ids.at(-1), inbox, operation: { meta, state } };
  return [...entries, ...stateWrites(undefined, empty), ...stateWrites(empty, lane)];
}

/** Stored frames of `REQUEST`, one batch for each piece of text. */
export const frameWrites = (pieces) =>
  pieces.map((delta) =>
    write.append(addresses.frames(REQUEST.responseId), [{ type: "text_delta", contentIndex: 0, delta }]),
  );

/** Writes straight to a world's storage. */
export async function store(w, ...writes) {
  await (await w.session()).commit(writes.flat());
}
