import { expect, test } from "vitest";
import { countCases, findMissingCases } from "./cases.mjs";
import { judgeMetered } from "./metered.mjs";
import { findFaultViolations, findViolations } from "./verify.mjs";
import { findWaitViolations } from "./verify-waits.mjs";

const said = (role, text, more = {}) => ({ message: { role, content: [{ type: "text", text }], ...more } });

function soundRun() {
  const entries = [
    said("user", "a"),
    said("assistant", "", { stopReason: "toolUse" }),
    said("toolResult", "done", { toolName: "charge", isError: false }),
    said("assistant", "answer to a", { stopReason: "stop" }),
  ];
  const session = {
    sent: [{ text: "a", answer: { kind: "completed", runId: "r" } }],
    entries,
    runIds: ["r"],
  };
  const log = [
    { type: "charge", message: "a" },
    { type: "result", runId: "r" },
    { type: "result", runId: "r" },
  ];
  return { session, log };
}

test.each([
  ["nothing in a sound run", () => {}, undefined],
  ["a message answered twice", ({ session }) => session.entries.push(session.entries[3]), /expected/],
  ["a message without an answer", ({ session }) => session.entries.pop(), /expected/],
  ["a never tool that ran twice", ({ log }) => log.push(log[0]), /ran 2 times/],
  ["a result for a tool that did not run", ({ log }) => log.shift(), /never ran/],
  ["a missing onResult", ({ log }) => log.splice(1), /no onResult/],
  ["an onResult for a lost run", ({ log }) => log.push({ type: "result", runId: "x" }), /not stored/],
  ["a sender without its answer", ({ session }) => delete session.sent[0].answer, /sender got/],
])("the chaos run's check finds %s", (_, spoil, expected) => {
  const run = soundRun();
  spoil(run);
  const violations = findViolations(new Map([["s", run.session]]), run.log);
  expect(violations).toEqual(expected ? [expect.stringMatching(expected)] : []);
});

test("the chaos run's check wants an onResult for a run under quotas too", () => {
  const metered = [{ text: "roomy/0", answer: { runId: "m" } }];
  expect(findViolations(new Map(), [{ type: "result", runId: "m" }], metered)).toEqual([]);
  expect(findViolations(new Map(), [], metered)).toEqual([expect.stringMatching(/no onResult/)]);
});

const call = (name, at, more) => ({ name, at, repliedAt: at + 1, tries: 1, ...more });
const signals = (at) => [call("signal", at), call("signal", at + 2, { duplicate: true })];
const CONFLICT = { refusal: "ResolveConflict" };
const OPPOSED = { refusal: "ApprovalConflict" };
const waited = (wait, at, ms, endedAt, value) => [
  { type: "wait", wait, at, ms, worker: "a" },
  { type: "woke", wait, at: endedAt, value },
];
const heard = (kind, ms) => [
  ...waited("first", 10, ms, 30, `for ${kind}`),
  ...waited("second", 30, 1000, 1030),
];
const asked = (at, external) => [
  { type: "request", at: 0 },
  { type: "request", at, external },
];

/** A message of each kind, whose text is that kind, with its sender's `calls` and the workers' `log` of it. */
function soundWaits() {
  const met = (name, more) => ({ name, at: 1500, endedAt: 1600, sessions: 3, ...more });
  return {
    sleeping: {
      calls: [],
      log: [
        { type: "step", at: 5 },
        ...waited("sleep", 10, 2000, 2010),
        { type: "wait", wait: "sleep", at: 2010, ms: 2000, worker: "b" },
      ],
    },
    early: { calls: signals(0), log: heard("early") },
    awaited: { calls: signals(20), log: heard("awaited") },
    timely: { calls: signals(20), log: heard("timely", 20_000) },
    late: {
      calls: signals(1020),
      log: [...waited("first", 10, 1000, 1010), ...waited("second", 1010, undefined, 1030, "for late")],
    },
    approved: { calls: [call("approve", 10), call("deny", 20, OPPOSED)], log: [{ type: "charge", at: 11 }] },
    denied: { calls: [call("deny", 10), call("approve", 20, OPPOSED)], log: [] },
    resolved: {
      calls: [
        call("resolve", 10, { result: "first" }),
        call("resolve", 20, { duplicate: true }),
        call("resolve", 30, CONFLICT),
      ],
      log: asked(40, { isError: false, text: "first" }),
    },
    expired: { calls: [call("resolve", 2000, CONFLICT)], log: asked(1500, { isError: true }) },
    metered: [
      { text: "first", takenAt: 0, billedAt: 0, answer: {} },
      { text: "held", takenAt: 1, billedAt: 60_000, answer: {} },
      { text: "refused", answer: { error: { code: "quota_reached" } } },
    ],
    faults: [
      met("SIGKILL", { worker: "dead" }),
      met("SIGSTOP", { worker: "paused" }),
      ...["reset", "black hole", "partition"].map((name) => met(name, { worker: name, connections: 1 })),
      ...["restart", "crash"].map((name) => met(`${name} of PostgreSQL`)),
    ],
    workAfterFaults: ["paused", "reset", "black hole", "partition"].map((worker) => ({
      type: "charge",
      worker,
      at: 100_000,
    })),
  };
}

function judge({ metered, faults, workAfterFaults, ...messages }) {
  const sent = Object.entries(messages).map(([text, { calls }]) => ({ text, calls }));
  const log = [
    ...Object.entries(messages).flatMap(([message, own]) =>
      own.log.map((record) => ({ ...record, message })),
    ),
    ...metered.flatMap(({ text, billedAt: at }) => (at >= 0 ? { type: "billed", message: text, at } : [])),
    ...workAfterFaults,
  ];
  return {
    broken: [...findWaitViolations(sent, log, faults), ...findFaultViolations(faults, log)],
    missing: findMissingCases(countCases({ sent, metered, log, faults })),
  };
}

const set = Object.assign;
const stepAgain = (worker) => ({ type: "step", at: 1601, worker });

test("a sound run of waits and faults breaks no promise, and has every case", () => {
  expect(judge(soundWaits())).toEqual({ broken: [], missing: [] });
});

test.each([
  ["a step that ran again", ({ sleeping }) => sleeping.log.push(stepAgain("a")), /step .* ran again/],
  ["nothing in a step that a pause held up", ({ sleeping }) => sleeping.log.push(stepAgain("paused"))],
  ["a tool that never waited", ({ sleeping }) => sleeping.log.splice(0), /never got to its wait/],
  ["a sleep that never ended", ({ sleeping }) => sleeping.log.splice(2, 1), /sleep wait never ended/],
  ["a short sleep", ({ sleeping }) => sleeping.log[2].at--, /sleep wait ended 1 ms early/],
  ["a long sleep", ({ sleeping }) => (sleeping.log[2].at += 50_000), /50000 ms late/],
  ["an early timeout", ({ late }) => late.log[1].at--, /first wait ended 1 ms early/],
  ["a timeout that nobody set", ({ early }) => delete early.log[2].ms, /has no timeout/],
  ["an outcome that changed", ({ early }) => early.log.push({ type: "woke", wait: "first" }), /two outcomes/],
  ["a signal taken twice", ({ early }) => set(early.log[3], { value: "for early" }), /taken by 2/],
  ["a lost signal", ({ timely }) => set(timely.log[1], { at: 20_010, value: undefined }), /taken by 0/],
  ["another's signal", ({ early }) => set(early.log[1], { value: "for late" }), /took the signal "for late"/],
  ["a signal from nowhere", ({ awaited }) => set(awaited.calls[0], { at: 31 }), /before that was sent/],
  [
    "a timely signal that lost",
    ({ late }) => set(late, { calls: signals(1008) }),
    /before the deadline lost/,
  ],
  ["a refused signal", ({ early }) => set(early.calls[0], { refusal: "InvalidInput" }), /signal was refused/],
  ["a new signal called a repeat", ({ early }) => set(early.calls[0], { duplicate: true }), /new signal/],
  ["nothing in that after a lost reply", ({ early }) => set(early.calls[0], { duplicate: true, tries: 2 })],
  ["a repeated signal called new", ({ early }) => delete early.calls[1].duplicate, /repeated signal/],
  ["a refused decision", ({ denied }) => set(denied.calls[0], OPPOSED), /first decision was refused/],
  ["a decision overturned", ({ denied }) => delete denied.calls[1].refusal, /opposite decision/],
  ["a denied tool that ran", ({ denied }) => denied.log.push({ type: "charge", at: 30 }), /denied tool ran/],
  ["a tool that did not wait", ({ approved }) => set(approved.log[0], { at: 9 }), /before it was approved/],
  ["a result that the model missed", ({ resolved }) => resolved.log.pop(), /never shown/],
  ["another result", ({ resolved }) => set(resolved.log[1].external, { text: "second" }), /first result/],
  ["a repeated result called new", ({ resolved }) => delete resolved.calls[1].duplicate, /repeated result/],
  ["a second result taken", ({ resolved }) => delete resolved.calls[2].refusal, /came second/],
  ["a result taken after a timeout", ({ expired }) => delete expired.calls[0].refusal, /came second/],
  ["a timeout with no error", ({ expired }) => set(expired.log[1].external, { isError: false }), /no error/],
  ["an external call cut short", ({ expired }) => expired.log[1].at--, /timed out early/],
  ["a slow takeover", ({ faults }) => set(faults[3], { endedAt: 31_501 }), /black hole: .* 30001 ms/],
  ["a worker that a cut disabled", ({ workAfterFaults }) => workAfterFaults.pop(), /partition never worked/],
])("the check of waits and faults finds %s", (_, spoil, expected = undefined) => {
  const run = soundWaits();
  spoil(run);
  expect(judge(run).broken).toEqual(expected ? [expect.stringMatching(expected)] : []);
});

test.each([
  ...soundWaits().faults.map(({ name }, index) => [
    name,
    ({ faults }) => set(faults[index], { sessions: 0 }),
  ]),
  ["black hole", ({ faults }) => set(faults[3], { connections: 0 })],
  ["a sleep ended", ({ sleeping }) => set(sleeping.log[2], { wait: "other" })],
  ["came before its wait", ({ early }) => set(early, { calls: signals(20) })],
  ["a wait with no timeout", (run) => delete run.awaited],
  ["beat a timeout", (run) => delete run.timely],
  ["came after the timeout", (run) => delete run.late],
  [
    "was repeated",
    (run) => ["early", "awaited", "timely", "late"].map((kind) => delete run[kind].calls[1].duplicate),
  ],
  ["approved, and ran", ({ approved }) => approved.log.pop()],
  ["was denied", (run) => delete run.denied],
  ["was resolved", (run) => delete run.resolved],
  ["its result came late", ({ expired }) => expired.calls.pop()],
  ["the start of a fault", ({ faults }) => faults.map((fault) => set(fault, { at: 3000 }))],
  ["in another worker", ({ sleeping }) => sleeping.log.pop()],
  ["the rate limit", ({ metered }) => metered[1].billedAt--],
  ["its budget", ({ metered }) => metered.pop()],
])("a run fails that never had the case: %s", (name, spoil) => {
  const run = soundWaits();
  spoil(run);
  expect(judge(run).missing).toEqual([expect.stringContaining(name)]);
});

/** 32 runs of `capped` are billed and 32 refused, and the last six of `roomy` wait for the minute to end. */
function soundQuotas() {
  const tenant = (name, fields) =>
    Array.from({ length: 64 }, (_, index) => ({ text: `${name}/${index}`, takenAt: 0, ...fields(index) }));
  const billed = (at) => ({ at, answer: { kind: "completed" } });
  const refused = { answer: { kind: "failed", error: { code: "quota_reached" } } };
  const metered = [
    ...tenant("capped", (index) => (index < 32 ? billed(0) : refused)),
    ...tenant("roomy", (index) => billed(index < 58 ? 0 : 60_000)),
  ];
  const log = metered.flatMap(({ text, at }) => [
    ...(at === undefined ? [] : [{ type: "billed", tenant: text.split("/")[0], at }]),
    { type: "opened", message: text, at: 0 },
  ]);
  return { metered, log };
}

const overspend = (log) => log.push(...Array(9).fill({ type: "billed", tenant: "capped", at: 60_000 }));
const reopen = (log, at) => log.push({ type: "opened", message: "capped/0", at });

test.each([
  ["nothing in a sound run", () => {}],
  ["one request too many", (log) => log.push({ type: "billed", tenant: "roomy", at: 0 }), /saw 91 requests/],
  ["a budget passed", overspend, /capped was billed 41/],
  ["nothing in that if a fault took a request", (log) => [overspend(log), reopen(log, 1)]],
  ["no such excuse in the end of a wait", (log) => [overspend(log), reopen(log, 60_000)], /billed 41/],
])("the chaos run's check of quotas finds %s", (_, spoil, expected = undefined) => {
  const { metered, log } = soundQuotas();
  spoil(log);
  expect([...judgeMetered(metered, log).violations]).toEqual(
    expected ? [expect.stringMatching(expected)] : [],
  );
});
