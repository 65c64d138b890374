import {
  dueAtAcceptance,
  dueAtCheckpoint,
  firstInterruption,
  mayJoin,
  meetsIfActor,
  viewInbox,
} from "@keelson/core/internal";
import { expect, test } from "vitest";
import { item } from "./states.ts";

const ALL = { steeringMode: "all", followUpMode: "all" };
const ONE = "one-at-a-time";
const [FREE, PAID] = [{ plan: "free" }, { plan: "paid" }];
const sent = { sendId: "id" };
const ids = (items) => items.map(({ entryId }) => entryId).join("");

/** Items named a, b, c and so on. Each is a kind, or a kind with its fields. */
const inboxOf = (...items) => items.map((each, index) => item("abcdefgh"[index], ...[each].flat()));

test.each([
  ["followUp", {}, {}, true],
  ["steer", { actor: "ann" }, {}, false],
  ["steer", {}, { actor: "ann" }, false],
  ["nextRun", { actor: "bob" }, { actor: "ann" }, false],
  ["write", { actor: "bob" }, { actor: "ann" }, true],
  ["nextRun", { metadata: PAID }, { metadata: FREE }, true],
  ["steer", { metadata: PAID }, { metadata: FREE }, false],
  ["followUp", {}, { metadata: FREE }, false],
  ["followUp", { metadata: { ...FREE } }, { metadata: FREE }, true],
  ["steer", { actor: "ann", metadata: PAID }, { actor: "ann", metadata: FREE }, true],
  ["followUp", { actor: "ann", metadata: PAID }, { actor: "ann", metadata: FREE }, false],
  ["followUp", { actor: "ann" }, { actor: "ann", metadata: FREE }, true],
])("whether a %s from %j may join a run of %j", (kind, from, run, may) => {
  expect(mayJoin(item("a", kind, from), run)).toBe(may);
});

test("ifActor confines a command to one actor, or with null to none", () => {
  const meets = (actor) => [undefined, null, "ann"].map((ifActor) => meetsIfActor({ actor }, ifActor));
  expect(meets(undefined)).toEqual([true, true, false]);
  expect(meets("ann")).toEqual([true, false, true]);
  expect(meets("bob")).toEqual([true, false, false]);
});

test.each([
  [ALL, "abcdefgh"],
  [{ ...ALL, steeringMode: ONE }, "abcdfgh"],
  [{ ...ALL, followUpMode: ONE }, "abcdegh"],
])("with %j, a new run places %s", (modes, placed) => {
  const kinds = ["steer", "followUp", "nextRun", "write"];
  expect(ids(dueAtAcceptance(inboxOf(...kinds, ...kinds), modes, {}))).toBe(placed);
});

test.each([{ outputSchema: {} }, { limits: {} }, { afterId: null }])(
  "a message with %j holds back those that were sent after it, and no others",
  (terms) => {
    const inbox = inboxOf(["steer", sent], ["followUp", { ...sent, ...terms }], ["steer", sent], "steer");
    expect(ids(dueAtAcceptance(inbox, ALL, {}))).toBe("ad");
  },
);

test("another actor's message holds back nothing, and an exclusive run takes nothing that was sent", () => {
  const inbox = inboxOf(["followUp", { ...sent, actor: "bob", limits: {} }], ["followUp", sent], "steer");
  expect(ids(dueAtAcceptance(inbox, ALL, {}))).toBe("bc");
  expect(ids(dueAtAcceptance(inbox, ALL, { exclusive: true }))).toBe("c");
});

test("a message with other metadata holds back the later follow-ups, if it was sent", () => {
  const placed = (fields) =>
    ids(dueAtAcceptance(inboxOf(["followUp", { metadata: PAID, ...fields }], "followUp", "steer"), ALL, {}));
  expect([placed(sent), placed({})]).toEqual(["c", "bc"]);
});

const bobs = (kind) => [kind, { actor: "bob" }];

test.each([
  ["steers and writes first", ["followUp", "steer", "write", "steer", "nextRun"], {}, {}, "bcd"],
  ["all steers, though it has had some", ["steer", "steer"], {}, { turn: { steered: true } }, "ab"],
  ["one steer at a time", ["steer", "steer"], { steeringMode: ONE }, {}, "a"],
  ["no second steer", ["steer", "write"], { steeringMode: ONE }, { turn: { steered: true } }, "b"],
  ["no follow-up while the model has more to do", ["followUp"], {}, { next: "assistant" }, ""],
  ["follow-ups at the end", ["followUp", "nextRun", "followUp"], {}, {}, "ac"],
  ["one follow-up at a time", ["followUp", "followUp"], { followUpMode: ONE }, {}, "a"],
  ["no follow-up past another actor's message", ["followUp", bobs("steer"), "followUp"], {}, {}, "a"],
  ["no follow-up behind another actor's message", [bobs("followUp"), "followUp"], {}, {}, ""],
  ["a follow-up past one that wants no answer", [bobs("nextRun"), "followUp"], {}, {}, "b"],
])("a checkpoint places %s", (_, items, modes, checkpoint, placed) => {
  const run = { settings: { ...ALL, ...modes } };
  expect(ids(dueAtCheckpoint(inboxOf(...items), run, { next: "finish", turn: {}, ...checkpoint }))).toBe(
    placed,
  );
});

test("a wait is interrupted by the first message of a person's that could steer its run", () => {
  const ann = { actor: "ann" };
  const inbox = inboxOf(
    ["nextRun", ann],
    bobs("steer"),
    ["steer", { ...ann, timer: "schedule/daily" }],
    ["steer", { body: { ...ann, message: { subagent: {} } } }],
    ["followUp", { ...ann, metadata: PAID, timer: "delayed/e" }],
    ["steer", ann],
  );
  expect(firstInterruption(inbox, ann)).toBe(inbox[4]);
  expect(firstInterruption(inbox.slice(0, 4), ann)).toBeUndefined();
  const behind = inboxOf(["followUp", { ...sent, metadata: PAID }], "followUp");
  expect(firstInterruption(behind, {})).toBe(behind[1]);
});

test("the inbox is shown as three queues and the pending writes", () => {
  const note = { type: "custom", customType: "note", data: 1 };
  const shown = (entryId) => ({ entryId, message: { role: "user", content: entryId } });
  expect(viewInbox(inboxOf(bobs("steer"), "nextRun", ["write", { body: note }], "followUp"))).toStrictEqual({
    queues: { steer: [{ ...shown("a"), actor: "bob" }], followUp: [shown("d")], nextRun: [shown("b")] },
    pendingWrites: [{ entryId: "c", ...note }],
  });
});
