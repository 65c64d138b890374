import { addresses, REDACTED } from "@keelson/core/internal";
import { EntryNotFound, entryLabel, InvalidInput } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ABORTING,
  among,
  call,
  charge,
  compaction,
  custom,
  ended,
  mark,
  operation,
  pinned,
  prompt,
  response,
  result,
  set,
  toolCall,
} from "../records.ts";
import { admitted, byId, erasedPrompt, queued, redact, report } from "./redactions.ts";

const IDLE = { name: "other", tipId: null, lastResult: null, inbox: [], operation: null };
const run = (id, entries, end) => [admitted(id), ...entries, ended(id, end)];
const stored = (id, tipId, fields) => ended(id, fields)(tipId).value;
const sent = (sendId, entryId, fields) => set(addresses.send(sendId), { entryId, ...fields });
const changedBy = async (records, id) => Object.keys((await redact(records, id)).values);

describe("a fingerprint or a label", () => {
  test("goes if it is the entry's, and stays if it is another's", async () => {
    const records = ["x", "y"].flatMap((id) => [
      result(id, 1),
      sent(id, id),
      set(addresses.resolved(id), "hash"),
      set(entryLabel(id), "Secret"),
    ]);
    const { values } = await redact(records, "x");
    expect(values).toEqual({
      "send/x": { entryId: "x", fingerprint: REDACTED },
      "resolved/x": REDACTED,
      "label/x": REDACTED,
    });
  });

  test.each([
    ["prompt", ["admission/one"]],
    ["response", []],
    ["result", []],
    ["summary", ["admission/two"]],
    ["target", ["admission/jump"]],
    ["unasked", []],
  ])("of an operation goes with what it was asked for: redacting the %s changes %j", async (id, names) => {
    const records = [
      ...run("one", [
        prompt("prompt", 1),
        response("response", 2),
        result("result", 3),
        response("target", 4),
      ]),
      ...run("jump", [], { operation: "navigation" }),
      ...run("idle", []),
      ...run("two", [compaction("summary", 5)], { operation: "compaction" }),
      ...[admitted("three", ""), prompt("unasked", 6), ended("three")],
    ];
    expect((await redact(records, id)).values).toEqual(
      Object.fromEntries(names.map((name) => [name, { fingerprint: REDACTED }])),
    );
  });
});

describe("a run's output and report", () => {
  const answer = {
    finalEntryId: "final",
    output: { card: "Secret" },
    report: { content: "Secret", json: true },
  };
  const records = [
    ...run("run", [response("early", 1), response("final", 2), result("closing", 3)], answer),
    ...run("later", [], { output: 1 }),
  ];

  test.each(["final", "closing"])("go with its %s entry", async (id) => {
    const left = { finalEntryId: "final", report: { content: REDACTED, json: true } };
    expect((await redact(records, id)).values).toEqual({ "result/run": stored("run", "closing", left) });
  });

  test("stay when an earlier entry goes", async () => {
    expect(await changedBy(records, "early")).toEqual([]);
  });
});

describe("the text of failures", () => {
  const error = { code: "provider_error", message: "Refused: Secret", detail: "Secret" };
  const failure = (id, errorMessage = "Refused: Secret") =>
    response(id, 2, [], { message: { stopReason: "error", errorMessage } });
  const failed = (id, entries) => [
    ...run(id, [...entries, failure(`${id}-failure`)], { error }),
    charge(2, { runId: id, details: "Secret" }),
  ];

  test("goes from the entry's run and its retries, and stays in the runs before and after", async () => {
    const records = [
      ...failed("before", [prompt("hello", 1)]),
      ...failed("own", [failure("first-try"), prompt("x", 1), response("fine", 1), prompt("steer", 1)]),
      ...failed("retry", []),
      ...failed("after", [prompt("next", 1)]),
      ...[
        charge(3, { runId: "own" }),
        charge(3, { runId: undefined, details: "Kept" }),
        ended("empty", { tipId: null, error }),
      ],
    ];
    const { entries, values, rows } = await redact(records, "x");
    expect(entries).toEqual(
      byId(
        erasedPrompt("x", 1),
        ...["first-try", "own-failure", "retry-failure"].map((id) => failure(id, REDACTED)),
      ),
    );
    const erased = (id) =>
      stored(id, `${id}-failure`, { error: { code: "provider_error", message: REDACTED } });
    expect(values).toEqual({
      "admission/own": { fingerprint: REDACTED },
      "result/own": erased("own"),
      "result/retry": erased("retry"),
    });
    expect(rows.map(({ runId, details }) => [runId, details])).toEqual([
      ["own", undefined],
      ["retry", undefined],
    ]);
  });

  test("goes from a fork, which has no record of its runs", async () => {
    const { entries } = await redact(
      [prompt("x", 1), failure("own"), prompt("next", 1), failure("after")],
      "x",
    );
    expect(Object.keys(entries)).toEqual(["x", "own"]);
  });
});

describe("a timeline", () => {
  const waits = (name) => [
    { kind: "sleep", name, until: 9 },
    { kind: "signal", name },
    { kind: "approval", name: "pay" },
  ];
  const marks = (at, runId) => [
    mark("summary", at, { error: "Secret" }, runId),
    mark("waits", at, { invocationId: "a", waits: waits("Secret") }, runId),
    ...[mark("probe", at, { error: "" }, runId), mark("quota", at, { name: "acme" }, runId)],
  ];
  const erasedError = (at) => ({ kind: "summary", at, error: REDACTED });
  const erasedWaits = (at) => ({ kind: "waits", at, invocationId: "a", waits: waits(REDACTED) });
  const marksAfter = async (records, id) =>
    Object.entries((await redact(records, id)).values).flatMap(([name, value]) =>
      name.startsWith("mark/") ? value : [],
    );

  test("loses the errors and the names of waits that came after the entry", async () => {
    expect(await marksAfter([...marks(1), prompt("x", 2), ...marks(3)], "x")).toEqual([
      erasedError(3),
      erasedWaits(3),
    ]);
  });

  test("loses the names of a call's waits with its result", async () => {
    expect(await marksAfter([...marks(1), result("a", 2)], "a")).toEqual([erasedWaits(1)]);
  });

  test("loses the errors on the way to a summary, whose instructions they may quote", async () => {
    const records = [
      ...marks(1, "earlier"),
      ...run("own", [...marks(2, "own").slice(0, 1), compaction("x", 3)]),
      ...run("jump", [], { operation: "navigation" }),
    ];
    expect(await marksAfter(records, "x")).toEqual([erasedError(2)]);
  });
});

describe("a signal", () => {
  const taken = (id) => set(addresses.signalId(id), "hash");
  const kept = (id) => (_tipId, lastSeq) => {
    const seq = lastSeq + 1;
    return [
      taken(id),
      set(addresses.signalBody(seq), { id, value: "Secret", reported: true }),
      set(addresses.keptSignal("reply", seq), { seq, at: 5 }),
    ];
  };
  const records = [
    kept("kept"),
    kept("other"),
    taken("taken"),
    response("ask", 1, [toolCall("a")]),
    result("a", 2),
    taken("later"),
    prompt("last", 3),
  ];

  test("that is kept loses its value and its fingerprint, and expires", async () => {
    const { values, entryIds } = await redact(records, "kept");
    expect(entryIds).toEqual(["kept"]);
    expect(values).toEqual({
      "signal/kept": REDACTED,
      "signal.body/1": { id: "kept", value: REDACTED },
      'signal.kept/"reply"/1': { seq: 1, at: 0 },
    });
  });

  test.each([
    ["later", ["signal/later"]],
    ["a", ["signal/taken"]],
    ["last", []],
  ])(
    "that was taken loses its fingerprint by name, or with a later result: %s changes %j",
    async (id, names) => {
      expect(await changedBy(records, id)).toEqual(names);
    },
  );

  test("may be held by any open call, until it has gone", async () => {
    const { touches, repeat } = await redact(records, "kept");
    const [calling, starting] = [among(call("z", "planned")), {}].map((state) => ({
      ...IDLE,
      operation: operation(state),
    }));
    expect([touches(calling), touches(starting), repeat.touches(calling)]).toEqual([true, false, false]);
  });
});

describe("a message that never became an entry", () => {
  const item = (entryId, words = "Secret") => ({
    entryId,
    message: prompt(entryId, 1, words).message,
    actor: "ada",
  });
  const drained = { steer: [item("steer"), item("other")], followUp: [item("followUp")] };
  const records = [
    ...[ended("plain"), ended("run", { drained }), queued(prompt("queued", 1))],
    ...[
      sent("1", "delayed", { delayed: true }),
      sent("2", "cancelled", { cancelled: true, fingerprint: "hash" }),
    ],
  ];

  test.each([
    ["steer", { ...drained, steer: [item("steer", REDACTED), item("other")] }],
    ["followUp", { ...drained, followUp: [item("followUp", REDACTED)] }],
  ])("goes from the result of the abort that drained it as a %s", async (id, left) => {
    const { values, touches } = await redact(records, id);
    expect(values).toEqual({ "result/run": stored("run", null, { drained: left }) });
    const after = (runId) => touches({ ...IDLE, lastResult: { runId } });
    const aborting = (control) => touches({ ...IDLE, operation: operation({ control }) });
    expect([after("run"), after("plain"), aborting({ ...ABORTING, drained }), aborting(ABORTING)]).toEqual([
      true,
      false,
      true,
      false,
    ]);
  });

  test("loses its fingerprint if it was cancelled", async () => {
    expect((await redact(records, "cancelled")).values).toEqual({
      "send/2": { entryId: "cancelled", cancelled: true, fingerprint: REDACTED },
    });
  });

  test.each(["queued", "delayed"])("is refused while it is %s", async (id) => {
    await expect(redact(records, id)).rejects.toEqual(
      new InvalidInput(
        `Message "${id}" is still queued. Take it back with cancelQueued, or wait for its run, and then redact it.`,
      ),
    );
  });

  test("is not found if it has left nothing behind", async () => {
    await expect(redact(records, "unknown")).rejects.toEqual(new EntryNotFound("unknown"));
  });
});

describe("metadata", () => {
  const metadata = { tenant: "acme", tags: ["a"], none: null };
  const same = { metadata: { none: null, tags: ["a"], tenant: "acme" } };
  const subagent = [
    ...run("a", [prompt("task", 3, "", { parentId: null, ...same }), prompt("nudge", 3, "", same)], same),
    pinned("helper/a"),
  ];
  const own = run(
    "own",
    [prompt("x", 1, "", { metadata }), prompt("second", 1, "", same), response("reply", 2)],
    same,
  );
  const OWN = ["x", "result/own"];

  /** The entries and values that no longer have metadata. */
  async function losersOf(records, id = "x") {
    const { entries, values } = await redact(records, id);
    const changed = Object.entries({ ...entries, ...values }).filter(
      ([name]) => !name.startsWith("admission/"),
    );
    return changed.flatMap(([name, value]) => ((value.body ?? value).metadata ? [] : name)).sort();
  }

  test.each([
    ["a subagent", subagent, ["task", "nudge", "result/a"]],
    [
      "a report and its run",
      run("next", [report("report", 3, "", "helper/a", same), response("more", 4)], same),
      ["report", "result/next"],
    ],
    ["a queued report", [queued(report("report", 3, "", "helper/a", same))], ['inbox/"main"/report']],
    [
      "a run with no prompt",
      run("next", [response("more", 3), prompt("steer", 4, "", same), response("end", 5)], same),
      ["steer", "result/next"],
    ],
    ["what no person said", run("next", [prompt("plain", 3), response("more", 4, [], same)]), ["more"]],
  ])("goes from its run, and from %s", async (_, heirs, losers) => {
    expect(await losersOf([...own, ...heirs])).toEqual([...OWN, "second", ...losers].sort());
  });

  test.each([
    ["has ended", run("next", [custom("note", 3), prompt("y", 3, "", same), response("more", 4)], same)],
    ["had no response", run("next", [prompt("y", 3, "", same)], same)],
    ["is open", [prompt("y", 3, "", same)]],
  ])("stays on its heirs if it is also on the message of a run that %s", async (_, other) => {
    const late = queued(report("report", 3, "", "helper/a", same));
    expect(await losersOf([...own, ...other, ...subagent, late])).toEqual(OWN.toSorted());
  });

  test.each([
    [{ tenant: "other" }],
    [{ tags: { 0: "a" } }],
    [{ tags: "a" }],
    [{ none: {} }],
    [{ more: 1 }],
    [{ none: undefined }],
  ])("stays where it differs by %j", async (difference) => {
    const other = { metadata: { ...metadata, ...difference } };
    const heir = [
      ...run("next", [report("report", 3, "", "helper/a", other)], other),
      queued(report("late", 3, "", "helper/a", other)),
    ];
    expect(await losersOf([...own, ...heir])).toEqual([...OWN, "second"].sort());
  });

  test.each([
    [
      "task",
      [...subagent, ...run("next", [response("more", 4, [], { parentId: null })], same)],
      ["result/a", "task"],
    ],
    [
      "report",
      [...run("a", [report("report", 3, "", "helper/a", same)], same), ...run("next", [], same)],
      ["report", "result/a"],
    ],
  ])("stays elsewhere when a %s goes, which only inherited it", async (id, records, losers) => {
    expect(await losersOf(records, id)).toEqual(losers);
  });

  test("touches an open run that has inherited it, and no other", async () => {
    const having = (meta) => ({ ...IDLE, operation: operation({}, meta) });
    const [alone, shared] = [await redact(own, "x"), await redact([...own, prompt("y", 3, "", same)], "x")];
    expect([alone.touches(having(same)), alone.touches(having({})), shared.touches(having(same))]).toEqual([
      true,
      false,
      false,
    ]);
  });
});

describe("a redaction touches a lane", () => {
  const summary = {
    id: "of-it",
    timestamp: 4,
    type: "branch_summary",
    summary: "Left",
    fromId: "after",
    parentId: "before",
  };
  const records = [prompt("before", 1), prompt("x", 2), prompt("after", 3), summary];

  test.each([
    ["at its tip", (tipId) => ({ tipId })],
    ["where its last run ended", (tipId) => ({ lastResult: { runId: "run", tipId } })],
    [
      "where it navigates to",
      (targetId) => ({ operation: operation({ at: "navigation.ready_to_commit", targetId }) }),
    ],
    [
      "where it navigates to with a summary",
      (targetId) => ({ operation: operation({ at: "summary.ready", task: { goal: { targetId } } }) }),
    ],
  ])("that has the entry on the branch %s", async (_, laneAt) => {
    const { touches } = await redact(records, "x");
    const ids = [null, "before", "x", "after", "of-it"];
    expect(ids.filter((id) => touches({ ...IDLE, ...laneAt(id) }))).toEqual(["x", "after"]);
  });
});
