import { holdCall, holdEntry, holdUpdate, TranscriptBuilder, weigh } from "@keelson/core/internal";
import { jsonSize } from "@keelson/session";
import { expect, test } from "vitest";
import { planned, said } from "./states.ts";

const [SMALL, LARGE, BUDGET] = [2 ** 10, 2 ** 18, 2 ** 23];
const PROJECTORS = { shown: () => [] };

/** Text that counts as this many bytes. */
const data = (bytes) => "x".repeat(bytes - jsonSize(""));
const toolResult = (fields) => ({ role: "toolResult", content: [], ...fields });

/** Each builds an entry that has some data, or else the mark of it. */
const HOLDERS = {
  "a result's details": (id, details, leftOut) => ({ id, ...said(toolResult({ details, leftOut })) }),
  "a custom entry's data": (id, data, leftOut) => ({
    id,
    type: "custom",
    customType: "constructor",
    data,
    leftOut,
  }),
  "the details that a compaction retains": (id, details, leftOut) => ({
    id,
    type: "compaction",
    retainedTail: [{ role: "user", content: "Hi" }, toolResult({ details, leftOut })],
  }),
};
const [result, custom, compaction] = Object.values(HOLDERS);
const whole = (holder, id, bytes) => holder(id, data(bytes));
const cut = (holder, id, bytes) => holder(id, undefined, { entryId: id, bytes });
/** A mark has no field that is undefined, so that it is weighed as memory holds it. */
const plain = (entry) => JSON.parse(JSON.stringify(entry));
const hold = (entry, budgeted = 0) => holdEntry(entry, { bytes: 7, budgeted }, PROJECTORS);

test.each(Object.entries(HOLDERS))("%s are held up to 256 KiB, and count from 1 KiB on", (_, holder) => {
  const before = holder === compaction ? 0 : 7;
  for (const [bytes, budgeted] of [
    [10, 0],
    [SMALL, 0],
    [SMALL + 1, SMALL + 1],
    [LARGE, LARGE],
  ]) {
    const entry = whole(holder, "a", bytes);
    expect(hold(entry).entry).toBe(entry);
    expect(hold(entry).weight).toEqual({ bytes: before + jsonSize(entry), budgeted });
  }
  const entry = plain(cut(holder, "a", LARGE + 1));
  expect(hold(whole(holder, "a", LARGE + 1))).toStrictEqual({
    entry,
    weight: { bytes: before + jsonSize(entry), budgeted: 0 },
  });
});

test.each([result, custom])("past 8 MiB of such data, only what is up to 1 KiB is held (%#)", (holder) => {
  const [small, medium] = [whole(holder, "a", SMALL), whole(holder, "a", 2000)];
  expect(hold(medium, BUDGET - 2000).entry).toBe(medium);
  expect(hold(small, BUDGET + 1).entry).toBe(small);
  const entry = plain(cut(holder, "a", 2000));
  expect(hold(medium, BUDGET - 1999)).toEqual({
    entry,
    weight: { bytes: 7 + jsonSize(entry), budgeted: BUDGET + 1 },
  });
});

test("a compaction starts the budget again", () => {
  expect(hold(whole(compaction, "a", 2000), BUDGET).weight.budgeted).toBe(2000);
});

test.each([
  ["data that a projector reads", (data) => ({ type: "custom", customType: "shown", data })],
  ["a user's message", (data) => said({ role: "user", content: data, details: data })],
  ["a result's content", (text) => said(toolResult({ content: [{ type: "text", text }] }))],
  ["a branch's summary", (data) => ({ type: "branch_summary", summary: data, data })],
])("%s is never left out, and uses none of the budget", (_, build) => {
  for (const bytes of [2000, LARGE + 1]) {
    const entry = { id: "a", ...build(data(bytes)) };
    expect(hold(entry, BUDGET).entry).toBe(entry);
    expect(hold(entry, BUDGET).weight.budgeted).toBe(BUDGET);
  }
});

test("a transcript that is read back keeps large data only if a projector reads it", () => {
  const shown = { ...whole(custom, "b", LARGE + 1), customType: "shown" };
  const builder = new TranscriptBuilder(PROJECTORS);
  for (const entry of [shown, whole(custom, "a", LARGE + 1)]) builder.add(entry);
  expect(builder.transcript()).toEqual([cut(custom, "a", LARGE + 1), shown]);
});

test("data that was cut counts against the budget once, for the entry that has it", () => {
  const copy = compaction("b", undefined, { entryId: "a", bytes: 2000 });
  const transcript = [cut(result, "a", 2000), copy, whole(custom, "c", 3000)];
  expect(weigh(transcript, PROJECTORS)).toEqual({
    bytes: jsonSize(transcript) - jsonSize([]),
    budgeted: 5000,
  });
});

test.each([32, 35])("a transcript of %i entries is the same, whether it grew or was read back", (count) => {
  const sizes = Array.from({ length: count }, (_, index) => (index === 33 ? SMALL : LARGE));
  const entries = [LARGE + 1, ...sizes].map((bytes, index) => whole(result, `${index}`, bytes));
  const builder = new TranscriptBuilder(PROJECTORS);
  for (const entry of entries.toReversed()) builder.add(entry);
  let weight = { bytes: 0, budgeted: 0 };
  const grown = entries.map((entry) => {
    const held = holdEntry(entry, weight, PROJECTORS);
    weight = held.weight;
    return held.entry;
  });
  const cutIds = (transcript) => transcript.filter(({ message }) => message.leftOut).map(({ id }) => id);
  expect(cutIds(grown)).toEqual(count === 32 ? ["0"] : ["0", "33", "35"]);
  expect(cutIds(builder.transcript())).toEqual(cutIds(grown));
  expect(weigh(builder.transcript(), PROJECTORS)).toEqual(weight);
});

test.each([
  [1, LARGE],
  [64, BUDGET / 64],
  [100_000, SMALL],
])("each of %i calls holds a result's details up to %i bytes", (callCount, maxBytes) => {
  const call = (fields) => ({
    invocationId: "a",
    status: "outcome_ready",
    result: { type: "message", message: toolResult(fields) },
  });
  const fitting = call({ details: data(maxBytes) });
  expect(holdCall(fitting, callCount)).toBe(fitting);
  expect(holdCall(call({ details: data(maxBytes + 1) }), callCount)).toEqual(
    call({ leftOut: { entryId: "a", bytes: maxBytes + 1 } }),
  );
  expect(holdCall(planned, callCount)).toBe(planned);
});

test("an update over its call's share of 8 MiB is shown as a note and its text", () => {
  const content = [{ type: "text", text: "Half done" }];
  const update = (bytes) => ({
    content,
    details: data(bytes - jsonSize({ content, details: "" }) + jsonSize("")),
  });
  const fitting = update(2 * SMALL);
  expect(holdUpdate(fitting, 4096)).toBe(fitting);
  expect(holdUpdate(update(2 * SMALL + 1), 4096)).toEqual({
    content: [{ type: "text", text: "[This update of 2.1 KiB is too large to show whole.]\nHalf done" }],
  });
});
