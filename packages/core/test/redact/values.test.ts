import { addresses, REDACTED } from "@keelson/core/internal";
import { entryLabel } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { charge, compaction, ended, mark, operation, prompt, response, result, set } from "../records.ts";
import { admitted, byId, changedBy, erasedPrompt, IDLE, redact, run, sent, stored } from "./redactions.ts";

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
