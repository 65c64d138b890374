// These names are part of the stored format. A change to one loses what older releases have stored under it.
import {
  addresses,
  budgetKey,
  isTimed,
  readSetAside,
  SET_ASIDE,
  SET_ASIDE_TRANSCRIPT_BYTES,
  timerAddress,
  timerKey,
  UPCOMING_KINDS,
  upcomingTimerRow,
  upcomingWaitRow,
} from "@keelson/core/internal";
import { expect, test } from "vitest";
import { AT, delayed, operation, padded, schedule, stored } from "./states.ts";

const valueAt = (namespace, key) => ({ kind: "value", namespace: `keelson.${namespace}`, key });

const PLACES = [
  ["inboxItem", ['a"/b', "e"], "inbox", '"a\\"/b"/e'],
  ["inboxItem", ["main"], "inbox", '"main"/'],
  ["schedule", ["main", "schedule/daily"], "timer", '"main"/schedule/daily'],
  ["schedule", ["main"], "timer", '"main"/'],
  ["delayed", ["queue", { at: 2000, seq: 7 }], "timer", "queue/0000000000002000/0000000000000007"],
  ["delayed", ["queue"], "timer", "queue/"],
  ["delayedPlace", ["main", "e"], "timer.place", '"main"/e'],
  ["scheduleLane", ["daily"], "schedule", "daily"],
  ["background", ["main"], "background", "main"],
  ["budgets", ["main"], "budgets", "main"],
  ["pending", ["main"], "pending", "lane/main"],
  ["meta", ["op"], "op.meta", "op"],
  ["state", ["op"], "op.state", "op"],
  ["capture", ["op"], "op.capture", "op"],
  ["tally", ["op"], "op.tally", "op"],
  ["call", ["response", 0], "op.call", "response/0"],
  ["call", ["response"], "op.call", "response/"],
  ["toolCheckpoint", ["call"], "op.checkpoint", "call"],
  ["memo", ["call", "step"], "op.memo", "call/step"],
  ["memo", ["call"], "op.memo", "call/"],
  ["externalResult", ["call"], "op.external", "call"],
  ["keptSignal", ["paid", 7], "signal.kept", '"paid"/7'],
  ["keptSignal", ["paid"], "signal.kept", '"paid"/'],
  ["keptSignal", [], "signal.kept", ""],
  ["signalBody", [7], "signal.body", "7"],
  ["admission", ["op"], "admission", "op"],
  ["result", ["op"], "result", "op"],
  ["send", ["id"], "send", "id"],
  ["signalId", ["id"], "signal", "id"],
  ["resolved", ["call"], "resolved", "call"],
  ["mark", ["op", 7], "mark", '"op"/7'],
  ["mark", ["op"], "mark", '"op"/'],
  ["mark", [], "mark", ""],
  ["delegation", ["op"], "subagent", "op"],
  ["delegationEnd", ["op"], "subagent.end", "op"],
  ["endpoint", ["hash"], "endpoint", "hash"],
  ["release", ["op"], "release", "op"],
  ["outbox", ["op"], "pending", "result/op"],
  ["outbox", [], "pending", "result/"],
  ["sent", ["main"], "pending", "sent/main"],
  ["timersMark", ["main"], "pending", "lane.timers/main"],
  ["sentDue", ["main"], "index", "due/0000000000000000/sent/main"],
  ["laneDue", [2000, "main"], "index", "due/0000000000002000/lane/main"],
  ["timersDue", [2000, "main"], "index", "due/0000000000002000/lane.timers/main"],
  ["resultDue", ["op"], "index", "due/0000000000000000/result/op"],
  ["wait", ["sleep", "call"], "index", "wait/sleep/call"],
  ["untold", ["approval/call"], "index", "untold/approval/call"],
  ["untold", [], "index", "untold/"],
];

test.each(PLACES)("%s of %j is in keelson.%s, under %j", (name, args, namespace, key) => {
  expect(addresses[name](...args)).toEqual(valueAt(namespace, key));
});

test("the other addresses are a list of frames, and two values that have no key", () => {
  const others = Object.entries(addresses).filter(([name]) => !PLACES.some(([known]) => known === name));
  expect({ ...Object.fromEntries(others), frames: addresses.frames("response") }).toEqual({
    frames: { kind: "list", namespace: "keelson.op.frames", key: "response" },
    signalTally: valueAt("signal.tally", ""),
    redactedAt: valueAt("redacted", ""),
  });
});

test("a schedule is stored under its lane, and a delayed message under its queue", () => {
  const place = (timer) => timerAddress("main", { queueId: "queue" }, timer);
  expect(timerKey("schedule", "daily")).toBe("schedule/daily");
  expect(place(schedule("daily", 2000, 7))).toEqual(valueAt("timer", '"main"/schedule/daily'));
  expect(place(delayed("e", 2000, 7))).toEqual(valueAt("timer", `queue/${padded(2000)}/${padded(7)}`));
});

test("a run's budget has a key of its own, unless it goes on with another's", () => {
  expect(budgetKey(operation(AT.starting))).toBe("run/op");
  expect(budgetKey(operation({ ...AT.starting, tally: { budget: "run/first" } }))).toBe("run/first");
});

test("timers are listed as upcoming by kind, time, order and lane", () => {
  expect(UPCOMING_KINDS).toEqual(["schedule", "delayed", "sleep", "timeout"]);
  expect(upcomingTimerRow("main", delayed("e", 2000, 7))).toEqual(
    valueAt("index", `upcoming/delayed/${padded(2000)}/${padded(7)}/main`),
  );
});

test.each([
  ["sleep", "sleep"],
  ["signal", "timeout"],
  ["approval", "timeout"],
  ["external", "timeout"],
])("the end of a call's %s is an upcoming %s, if it has an end", (kind, folder) => {
  const wait = { kind, invocationId: "call", until: 2000 };
  expect([isTimed(wait), isTimed({ ...wait, until: undefined })]).toEqual([true, false]);
  expect(upcomingWaitRow(wait)).toEqual(valueAt("index", `upcoming/${folder}/${padded(2000)}/${kind}/call`));
});

test.each([{ kind: "retry" }, { kind: "quota" }, { kind: "child", invocationId: "call" }])(
  "the end of a wait for a $kind is not upcoming",
  (wait) => expect(isTimed({ ...wait, until: 2000 })).toBe(false),
);

test("a session is set aside by a pending value, and then only 1 MiB of its history is read", async () => {
  const session = await stored([]);
  const aside = { at: 5, exits: 3, reason: "It died." };
  expect(await readSetAside(session)).toBeUndefined();
  await session.setValue(valueAt("pending", "aside"), aside);
  expect([await readSetAside(session), await session.getValue(SET_ASIDE)]).toEqual([aside, aside]);
  expect(SET_ASIDE_TRANSCRIPT_BYTES).toBe(2 ** 20);
});
