import { COMMAND_KINDS, checkCommand } from "@keelson/core";
import { checkPlace, commandOfCall, makesSession } from "@keelson/core/internal";
import { InvalidInput } from "@keelson/session";
import { expect, test } from "vitest";
import { NOW } from "./states.ts";

const message = { role: "user", content: [{ type: "text", text: "Hi" }], timestamp: 5 };
const [lane, actor, metadata] = ["side", "ann", { plan: "free" }];

/** Each kind's subjects, and then all its options. */
const COMMANDS = {
  send: [
    { message },
    {
      lane,
      id: "id",
      whenBusy: "steer",
      output: { type: "object" },
      notBefore: 2000,
      at: "entry",
      ifTip: null,
      limits: { maxTurns: 2 },
      actor,
      metadata,
      clientData: { draft: 1 },
    },
  ],
  approve: [{ invocationId: "call" }, { by: "ann", reason: "Fine", args: { cents: 5 } }],
  deny: [{ invocationId: "call" }, { by: "ann", reason: "No" }],
  resolve: [{ invocationId: "call", result: { paid: true } }, { by: "ann" }],
  signal: [{ name: "paid", value: [1] }, { id: "id" }],
  schedule: [{ name: "daily" }, { cron: "0 9 * * *", timezone: "UTC", message, lane, actor, metadata }],
  unschedule: [{ name: "daily" }, {}],
  cancelQueued: [{ entryId: "entry" }, { lane }],
  abort: [{}, { lane, operationId: "op", keepBackground: true, ifActor: actor }],
  continue: [{}, { lane, at: null, ifTip: "entry", failedRun: "run", ifActor: null, operationId: "op" }],
  compact: [{}, { lane, customInstructions: "Briefly", operationId: "op" }],
  delete: [{}, {}],
  redact: [{ entryId: "entry" }, {}],
};
const KINDS = Object.keys(COMMANDS);
const whole = (kind, changes = {}) => Object.assign({ kind }, ...COMMANDS[kind], changes);

function refusal(check) {
  try {
    return check();
  } catch (error) {
    return error instanceof InvalidInput ? error.message : error;
  }
}

test("there are 13 kinds, of which two make their session", () => {
  expect(COMMAND_KINDS).toEqual(KINDS);
  expect(KINDS.filter((kind) => makesSession({ kind }))).toEqual(["send", "schedule"]);
});

test.each(KINDS)("%s keeps all its fields, in a frozen copy", (kind) => {
  const checked = checkCommand(whole(kind), NOW);
  expect(checked).toStrictEqual(whole(kind));
  expect([checked, ...Object.values(checked)].filter((part) => !Object.isFrozen(part))).toEqual([]);
});

test.each(KINDS.filter((kind) => kind !== "schedule"))("%s needs none of its options", (kind) => {
  const [subjects, options] = COMMANDS[kind];
  const unset = Object.fromEntries(Object.keys(options).map((name) => [name, undefined]));
  expect(checkCommand({ kind, ...subjects, ...unset }, NOW)).toStrictEqual({ kind, ...subjects });
});

test.each(KINDS)("%s refuses an option that it does not have, and lists its own", (kind) => {
  expect(refusal(() => checkCommand(whole(kind, { colour: "red" }), NOW))).toBe(
    `"colour" is not an option of ${kind}. Use: ${Object.keys(COMMANDS[kind][1]).join(", ")}.`,
  );
});

test.each([[null], ["send"], [[]], [{}], [{ kind: "constructor" }]])("%j is no command", (input) => {
  expect(refusal(() => checkCommand(input, NOW))).toBe(
    `A command must be an object whose kind is one of ${KINDS.join(", ")}.`,
  );
});

const YEAR_10000 = Date.parse("+010000-01-01T00:00:00Z");

test.each([
  ["send", "message", "Hi", { ...message, timestamp: NOW }],
  ["send", "whenBusy", "followUp", "followUp"],
  ["send", "notBefore", new Date(2000), 2000],
  ["send", "notBefore", 0, 0],
  ["send", "notBefore", 1999.1, 2000],
  ["send", "notBefore", YEAR_10000 - 1, YEAR_10000 - 1],
  ["send", "limits", { maxTurns: Infinity, maxTokens: 7 }, { maxTurns: 2 ** 53 - 1, maxTokens: 7 }],
  ["resolve", "result", new Error("Declined"), { content: "Declined", isError: true }],
  ["resolve", "result", new Set([1]), [1]],
  ["resolve", "result", null, null],
  ["abort", "keepBackground", false, false],
])("%s makes plain JSON of its %s, given %o", (kind, field, given, kept) => {
  expect(checkCommand(whole(kind, { [field]: given }), NOW)).toStrictEqual(whole(kind, { [field]: kept }));
});

test("a signal needs no value", () => {
  expect(checkCommand({ kind: "signal", name: "paid" }, NOW)).toStrictEqual({ kind: "signal", name: "paid" });
});

const NO_TIME = "notBefore is not a time from 1970 to 9999. Pass a Date, or milliseconds since 1970.";
const NO_SCHEMA = "A command's output must be JSON Schema. For a Zod schema, call host.send.";
const noJson = (what) => expect.stringMatching(`^${what} cannot be stored as JSON`);
const loop = {};
loop.self = loop;

test.each([
  ["send", "lane", "", "A lane's name must be a non-empty string."],
  ["send", "at", "", "at must be a non-empty string."],
  ["send", "whenBusy", "nextRun", 'whenBusy is not known. Pass "followUp" or "steer".'],
  ["send", "notBefore", -1, NO_TIME],
  ["send", "notBefore", YEAR_10000, NO_TIME],
  ["send", "notBefore", "2000", NO_TIME],
  ["send", "notBefore", new Date(Number.NaN), NO_TIME],
  ["send", "limits", [], "limits is not an object. Pass one such as { maxTurns: 10 }."],
  ["send", "limits", { maxTurns: 1n }, noJson("limits")],
  ["send", "output", "object", NO_SCHEMA],
  ["send", "output", { "~standard": {} }, NO_SCHEMA],
  ["send", "output", { maximum: 1n }, noJson("The output schema")],
  ["approve", "args", [], "args is not an object. Pass all the arguments that the tool is to get."],
  ["approve", "args", { cents: 1n }, noJson("args")],
  ["resolve", "result", undefined, "The result is missing. Pass what the tool would return: text, or JSON."],
  ["resolve", "result", loop, noJson("The result")],
  ["signal", "value", 1n, noJson("The signal's value")],
  ["schedule", "cron", undefined, "cron must be a non-empty string."],
  ["schedule", "message", undefined, "The message is undefined. Pass plain JSON data, or null."],
  ["abort", "keepBackground", "yes", "keepBackground is yes. Use one of true, false."],
  [
    "abort",
    "ifActor",
    "",
    'The actor is empty, or is not text. Pass an id such as "user-7", or leave it out.',
  ],
])("%s refuses as its %s %o", (kind, field, given, reason) => {
  expect(refusal(() => checkCommand(whole(kind, { [field]: given }), NOW))).toEqual(reason);
});

test("a place may be left out", () => {
  expect(checkPlace(undefined, "at")).toBeUndefined();
});

test("a method's options join its subjects, and replace neither those nor its kind", () => {
  const head = { kind: "deny", invocationId: "call" };
  expect(commandOfCall(head, { by: "ann", invocationId: undefined }, NOW)).toEqual({ ...head, by: "ann" });
  for (const name of Object.keys(head))
    expect(refusal(() => commandOfCall(head, { [name]: "approve" }, NOW))).toBe(
      `"${name}" is not an option of deny. Use: by, reason.`,
    );
});
