import { addresses, unresolved } from "@keelson/core/internal";
import { readAskedCall, readWaitOutcome } from "@keelson/core/read";
import { BACKGROUND_CONTEXT } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  ABORTING,
  among,
  call,
  custom,
  finished,
  open,
  prompt,
  response,
  result,
  sessionOf,
  set,
  text,
  toolCall,
} from "../records.ts";

const ID = "the-call-00000001";
const OTHER = "stranger-00000001";
const APPROVAL = { decision: "approved", by: "ada", reason: "Fine", decidedAt: 5 };
const ASK = response("ask", 1, [
  text("So"),
  toolCall(OTHER, { n: 1 }, "look"),
  toolCall(ID, { n: 2 }),
  toolCall("last", { n: 3 }),
]);

/** The call is the second of its batch, and another lane is at work before its own. */
const holding = (own, state) => [
  ...[open({}, { id: "other" }, "aside"), prompt("prompt", 0), ASK],
  open({ ...among(call(OTHER, "planned"), own), ...state }, { actor: "bob" }),
];
const placed = (entry) => [prompt("prompt", 0), ASK, result(OTHER, 2), custom("note", 2), entry, open({})];
const ending = (fields) => result(ID, 3, "", fields);

describe("the call that asked under an id", () => {
  const find = async (records) => readAskedCall(await sessionOf(records), ID, BACKGROUND_CONTEXT);
  const asked = (fields) =>
    fields && { invocationId: ID, toolName: "pay", args: { sum: 5 }, actor: "bob", ...fields };

  test.each([
    ["awaiting_approval", {}, {}],
    ["awaiting_approval", { parsed: { sum: 6 } }, { args: { sum: 6 } }],
    ["effect_pending", { approval: APPROVAL }, {}],
    ["awaiting_result", {}, { external: true }],
    ["awaiting_result", { client: true, approval: APPROVAL }, { external: true, client: true }],
    ["effect_pending", {}, undefined],
    ["planned", {}, undefined],
  ])("while it is %s with %j is %j", async (status, fields, expected) => {
    expect(await find(holding(call(ID, status, fields)))).toStrictEqual(asked(expected));
  });

  test.each([
    [{ approval: APPROVAL }, { args: { n: 2 } }],
    [{ approval: APPROVAL, args: { n: 9 } }, { args: { n: 9 } }],
    [{ external: {} }, { args: { n: 2 }, external: true }],
    [{ external: { client: true } }, { args: { n: 2 }, external: true, client: true }],
    [{}, undefined],
  ])("once its result has %j is %j, before and after that is placed", async (fields, expected) => {
    const entry = ending({ actor: "bob", ...fields });
    expect(await find(holding(finished(entry)))).toStrictEqual(asked(expected));
    expect(await find(placed(entry))).toStrictEqual(asked(expected));
  });

  test.each([
    ["nothing", [open(among(call(OTHER, "awaiting_approval")))]],
    ["an entry of another kind", [ASK, custom(ID, 2)]],
    ["a result that no response led to", [prompt("prompt", 0), ending({ approval: APPROVAL })]],
  ])("is none if the id names %s", async (_, records) => {
    expect(await find(records)).toBeUndefined();
  });
});

describe("a question's outcome", () => {
  const outcome = async (kind, records) =>
    readWaitOutcome(await sessionOf(records), { kind, invocationId: ID }, 10, BACKGROUND_CONTEXT);
  const APPROVED = { status: "approved", by: "ada", reason: "Fine", decidedAt: 5 };
  const STOPPED = { status: "stopped" };

  test.each([
    ["approval", "awaiting_approval", { expiresAt: 11 }, { status: "open" }, STOPPED],
    ["approval", "awaiting_approval", { expiresAt: 10 }, { status: "expired", decidedAt: 10 }],
    ["approval", "effect_pending", { approval: APPROVAL }, APPROVED],
    ["approval", "effect_pending", {}, undefined],
    ["approval", "awaiting_approval", { invocationId: "the-call-00000002" }, { status: "asked_again" }],
    ["external", "awaiting_result", { expiresAt: 11 }, { status: "open" }, STOPPED],
    ["external", "awaiting_result", { expiresAt: 10 }, { status: "expired" }],
    ["external", "awaiting_result", { ended: "resolved", by: "ada" }, { status: "resolved", by: "ada" }],
    ["external", "awaiting_approval", {}, undefined],
  ])("of the kind %s, on a call that is %s with %j, is %j", async (...row) => {
    const [kind, status, fields, expected, ifAborted = expected] = row;
    const own = call(ID, status, fields);
    expect(await outcome(kind, holding(own))).toEqual(expected);
    expect(await outcome(kind, holding(own, { control: ABORTING }))).toEqual(ifAborted);
  });

  test.each([
    ["approval", "a decision", { approval: APPROVAL }, APPROVED],
    ["approval", "no decision", {}, STOPPED],
    ["external", "not asked for it", { approval: APPROVAL }, undefined],
    ...["expired", "interrupted", "stopped"].map((status) => [
      "external",
      status,
      { external: {}, message: unresolved(status) },
      { status },
    ]),
  ])("of the kind %s is told by a result that has %s", async (kind, _, fields, expected) => {
    expect(await outcome(kind, holding(finished(ending(fields))))).toEqual(expected);
    expect(
      await outcome(kind, [...placed(ending(fields)).slice(0, -1), open(among(call(ID, "completed")))]),
    ).toEqual(expected);
  });

  test("is resolved if a result was given, whatever that says", async () => {
    const entry = ending({ external: { by: "ada" }, message: unresolved("expired") });
    const records = [...placed(entry), set(addresses.resolved(ID), "fingerprint")];
    expect(await outcome("external", records)).toEqual({ status: "resolved", by: "ada" });
  });

  test.each([[[]], [[prompt(ID, 0)]], [[custom(ID, 0)]]])(
    "is none if the id is not a call's: %#",
    async (records) => {
      expect(await outcome("approval", records)).toBeUndefined();
    },
  );
});
