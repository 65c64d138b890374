import { Backlog } from "@keelson/runtime";
import { jsonSize } from "@keelson/session";
import { expect, test } from "vitest";

const LIMIT = 16 * 1024 * 1024;
const LARGE = "x".repeat(LIMIT + 1);
const TICK = { type: "turn_start" };
const NO_QUEUES = { steer: [], followUp: [], nextRun: [] };

/** An event of exactly this size. */
function sized(bytes) {
  const frame = jsonSize({ type: "tool_update", text: "" });
  return { type: "tool_update", text: LARGE.slice(0, bytes - frame) };
}

/** Whether a listener that has fallen behind keeps all of these events. */
function keeps(...events) {
  const backlog = new Backlog();
  backlog.push(TICK);
  return events.every((event) => backlog.push(event));
}

test("events come out in order with their contexts, however pushes and shifts alternate", () => {
  const backlog = new Backlog();
  const heard = [];
  let pushed = 0;
  for (const [pushes, shifts] of [
    [200, 63],
    [1, 40],
    [30, 100],
    [5, 33],
  ]) {
    for (let each = 0; each < pushes; each++) backlog.push({ ...TICK, runId: pushed }, { id: pushed++ });
    for (let each = 0; each < shifts; each++) heard.push(backlog.shift());
    expect(backlog.length).toBe(pushed - heard.length);
  }
  expect(heard.map(({ event, context }) => [event.runId, context.id])).toEqual(
    Array.from({ length: 236 }, (_, at) => [at, at]),
  );
  expect([backlog.shift(), backlog.length]).toEqual([undefined, 0]);
});

test("it holds 4,096 events, drops them all at one more, and then starts afresh", () => {
  const backlog = new Backlog();
  expect(Array.from({ length: 4097 }, () => backlog.push(TICK)).indexOf(false)).toBe(4096);
  expect([backlog.shift(), backlog.length]).toEqual([undefined, 0]);
  expect([backlog.push(TICK), backlog.length]).toEqual([true, 1]);
});

test("it holds 16 MiB beside its largest event, wherever that is", () => {
  const [half, largest] = [sized(LIMIT / 2), sized(LIMIT)];
  const overHalf = sized(LIMIT / 2 + 1);
  expect([keeps(largest, half, half), keeps(half, half, largest)]).toEqual([true, true]);
  expect([keeps(largest, half, overHalf), keeps(half, overHalf, largest)]).toEqual([false, false]);
});

test("an event that has been heard weighs nothing", () => {
  const backlog = new Backlog();
  const half = sized(LIMIT / 2);
  backlog.push(TICK);
  for (let round = 0; round < 5; round++) {
    expect(backlog.push(half)).toBe(true);
    backlog.shift();
  }
});

test("a large event of a backlog that has emptied makes no room in the next", () => {
  const backlog = new Backlog();
  for (const event of [TICK, sized(LIMIT)]) backlog.push(event);
  backlog.clear();
  backlog.push(TICK);
  const half = sized(LIMIT / 2);
  expect([1, 2, 3, 4].map(() => backlog.push(half))).toEqual([true, true, true, false]);
});

test.each(["message_start", "message_end", "tool_end", "run_end", "resync"])(
  "the message in a %s is not counted, since its entry is",
  (type) => expect(keeps({ type, LARGE }, { type, LARGE })).toBe(true),
);

test.each([
  ["an entry", { type: "entry_added", entry: { LARGE } }],
  ["a background subagent", { type: "background_update", background: [{ LARGE }] }],
  ["a new write", { type: "queue_update", queues: NO_QUEUES, pendingWrites: [{}, {}, { LARGE }] }],
  ["a new message", { type: "queue_update", queues: { steer: [{}, {}, { LARGE }] }, pendingWrites: [] }],
])("%s is counted in full", (_, event) => {
  expect([keeps(event), keeps(event, event)]).toEqual([true, false]);
});

test.each([
  ["waits", (waits) => ({ type: "operation_update", waits })],
  ["queued messages", (steer) => ({ type: "queue_update", queues: { steer }, pendingWrites: [] })],
])("%s that one update shares with the next count as small rows", (_, update) => {
  const twice = (rows) => keeps(update(rows), update(rows));
  expect(twice([{ LARGE }, {}])).toBe(true);
  expect([twice(new Array(250_000)), twice(new Array(270_000))]).toEqual([true, false]);
});

test("an update of an operation that waits for nothing is kept", () => {
  expect(keeps({ type: "operation_update" })).toBe(true);
});
