import { applyEvent } from "@keelson/core";
import { deepFreeze } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { CONFIGURATION, compaction, prompt, response, result, text } from "../records.ts";

const HEADER = { id: "run", kind: "run", startedAt: 1, status: "running" };
const OPERATION = { ...HEADER, runningTools: [], finishedTools: [], approvals: [], waits: [] };
const FIRST = prompt("first", 1);
const IDLE = deepFreeze({
  lane: "main",
  transcript: [FIRST],
  transcriptCut: true,
  tipId: "first",
  operation: null,
  lastResult: null,
  faulted: false,
});
const busy = (fields) => deepFreeze({ ...IDLE, operation: { ...OPERATION, ...fields } });
const apply = (snapshot, event) => applyEvent(snapshot, { lane: "main", runId: "run", ...event });

const row = (invocationId, fields) => ({ invocationId, toolName: "pay", args: { sum: 5 }, ...fields });
const rows = (ids) => [...ids].map((id) => row(id));

describe("an event changes its lane", () => {
  const [next, summary] = [prompt("next", 2), compaction("summary", 2)];
  const [soon, late] = [1, 2].map((at) => ({ at, seq: at }));
  const inbox = { queues: { steer: [{ entryId: "x" }] }, pendingWrites: [{ entryId: "y" }] };

  test.each([
    ["entry_added", { entry: next }, {}, { transcript: [FIRST, next], tipId: "next" }],
    [
      "entry_added",
      { entry: summary },
      {},
      { transcript: [summary], tipId: "summary", transcriptCut: undefined },
    ],
    ["queue_update", inbox, {}, inbox],
    [
      "timer_update",
      { added: [late], removed: [soon], leftOut: 3 },
      { timers: [soon] },
      { timers: [late], timersLeftOut: 3 },
    ],
    ["background_update", { background: [{ id: "a" }] }, {}, { background: [{ id: "a" }] }],
    ["background_update", { background: [] }, { background: [{ id: "a" }] }, {}],
    ["config_update", { configuration: CONFIGURATION }, {}, { configuration: CONFIGURATION }],
    ["fault", { lane: undefined }, {}, { faulted: true }],
  ])("%s %#", (type, fields, before, after) => {
    expect(apply(deepFreeze({ ...IDLE, ...before }), { type, ...fields })).toEqual({ ...IDLE, ...after });
  });

  test.each(["run", "compaction", "navigation"])("as a %s starts and ends", (kind) => {
    expect(apply(IDLE, { type: `${kind}_start`, operation: HEADER })).toEqual(busy());
    expect(apply(busy(), { type: `${kind}_end`, result: { runId: "run" } })).toEqual({
      ...IDLE,
      lastResult: { runId: "run" },
    });
  });

  test("to the snapshot of a resync", () => {
    expect(applyEvent(busy(), { type: "resync", snapshot: IDLE })).toBe(IDLE);
  });
});

describe("an event changes the open operation", () => {
  const saying = (words) => ({ streamingMessage: response("x", 2, [text(words)]).message });
  const progress = {
    status: "blocked",
    missing: { tools: ["pay"] },
    action: {},
    retry: { attempt: 2 },
    deferred: { poll: 1 },
    approvals: rows("a"),
    waits: [{ kind: "retry" }],
  };
  const started = row("b", { toolCallId: "call", contentIndex: 1, approval: { decision: "approved" } });
  const asked = row("b", { expiresAt: 9, editError: "Too much" });
  const output = { partialResult: { content: [text("Half")] } };
  const done = row("b", { result: result("b", 2).message });

  test.each([
    ["operation_update", progress, {}, progress],
    ["operation_update", { status: "running" }, progress, {}],
    ["operation_abort", { drained: { steer: [] } }, {}, { drained: { steer: [] } }],
    ["message_start", { message: saying("").streamingMessage }, {}, saying("")],
    [
      "message_update",
      { frame: { type: "text_delta", contentIndex: 0, delta: "lo" } },
      saying("Hel"),
      saying("Hello"),
    ],
    ["message_end", {}, saying("Hello"), {}],
    ["tool_start", started, { runningTools: rows("ac") }, { runningTools: [row("a"), started, row("c")] }],
    ["tool_start", row("a"), { runningTools: [row("a", output)] }, { runningTools: [row("a", output)] }],
    [
      "tool_update",
      row("b", output),
      { runningTools: rows("ab") },
      { runningTools: [row("a"), row("b", output)] },
    ],
    [
      "tool_end",
      done,
      { runningTools: rows("ab"), approvals: rows("bd"), finishedTools: rows("c") },
      { runningTools: rows("a"), approvals: rows("d"), finishedTools: [done, row("c")] },
    ],
    ["approval_requested", asked, { approvals: rows("abc") }, { approvals: [row("a"), asked, row("c")] }],
    [
      "tool_start",
      row("b"),
      { runningTools: [row("a", output)] },
      { runningTools: [row("a", output), row("b")] },
    ],
    ["approval_decided", row("b"), { approvals: rows("ab") }, { approvals: rows("a") }],
  ])("%s %#", (type, fields, before, after) => {
    expect(apply(busy(before), { type, ...fields })).toEqual(busy(after));
  });

  test("when a finished call's result becomes an entry", () => {
    const { operation } = apply(busy({ finishedTools: rows("ab") }), {
      type: "entry_added",
      entry: result("a", 2),
    });
    expect(operation).toEqual({ ...OPERATION, finishedTools: rows("b") });
  });
});

test.each([
  ["of another lane", { type: "run_end", lane: "other", result: {} }],
  ["that a snapshot does not show", { type: "turn_start" }],
  ["of a compaction that starts within a run", { type: "compaction_start", reason: "threshold" }],
  ["of a compaction that ends within a run", { type: "compaction_end", reason: "threshold" }],
  ["of a setting that is not the lane's", { type: "config_update", property: "retry" }],
  ["of a prompt's start", { type: "message_start", message: FIRST.message }],
  ["of a prompt's end", { type: "message_end", message: FIRST.message }],
  ["of a frame whose response it has not seen start", { type: "message_update", frame: {} }],
])("an event %s gives the very same snapshot", (_, event) => {
  const snapshot = busy();
  expect(apply(snapshot, event)).toBe(snapshot);
});
