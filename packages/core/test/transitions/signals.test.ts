import * as core from "@keelson/core/internal";
import { InvalidInput, jsonSize } from "@keelson/session";
import { expect, test } from "vitest";
import { ASKED, callOf, draftAfter, eventsOf, idOf, play, writesOf } from "../stories/drafts.ts";

const DAY_MS = 86_400_000;
const KEPT_MS = 30 * DAY_MS;
const MAX_BYTES = 128 * 1024 * 1024;
const RUNNING = `${ASKED}; respond calls=look,pay; run look pay replay=safe`;
const BODY = { id: "one", value: 5 };
const BYTES = jsonSize(["paid", BODY]);

const kept = (seq, fields) => ({ name: "paid", seq, at: 1000, bytes: 10 * seq, ...fields });
const wait = (seq, fields) => ({ kind: "signal", name: "paid", seq, ...fields });
const keep = (draft, tally) => core.keepSignal(draft, { name: "paid", fingerprint: "print", ...BODY }, tally);
const offers = (draft, name) => callOf(draft, name).waits.map(({ offer }) => offer?.seq);

/** A draft in which the calls `look` and `pay` await these. */
async function awaiting(look, pay = []) {
  const draft = await draftAfter(RUNNING);
  core.setWaits(draft, idOf(draft, "look"), look);
  core.setWaits(draft, idOf(draft, "pay"), pay);
  return draft;
}

test("a signal is stored with its fingerprint and its body, and is added to the tally", async () => {
  const draft = await draftAfter();
  const signal = keep(draft);
  expect(signal).toEqual({ name: "paid", seq: draft.plan.around.lastSeq + 1, at: 1000, bytes: BYTES });
  expect(["signal", "signal.kept", "signal.body"].map((name) => writesOf(draft, name))).toEqual([
    ["print"],
    [signal],
    [BODY],
  ]);
  keep(draft, { count: 2, bytes: 70, since: 5 });
  expect(writesOf(draft, "signal.tally")).toEqual([
    { count: 1, bytes: BYTES, since: 1000 },
    { count: 3, bytes: 70 + BYTES, since: 5 },
  ]);
});

test.each([
  ["count", 9999, []],
  ["bytes", MAX_BYTES - BYTES, []],
  ["count", 10_999, [wait(1)]],
  ["bytes", Math.floor(MAX_BYTES * 1.1) - BYTES, [wait(1)]],
])("the last signal to be kept comes at a %s of %i, given the waits %j", async (field, last, waits) => {
  const keepAt = async (amount) =>
    keep(await awaiting(waits), { count: 1, bytes: 1, since: 0, [field]: amount });
  await expect(keepAt(last)).resolves.toMatchObject({ name: "paid" });
  await expect(keepAt(last + 1)).rejects.toEqual(
    new InvalidInput(
      "The session keeps as many signals as it can (10,000 or 128 MiB), so this one was not stored. Have a tool wait for those, or send it again when some have expired.",
    ),
  );
});

test.each([
  [1, KEPT_MS + DAY_MS],
  [10_000, KEPT_MS],
])("with %i kept, expired signals are looked for %i ms after the oldest came", (count, afterMs) => {
  const should = (now) => core.shouldExpireSignals({ count, bytes: 0, since: 500 }, 1, now);
  expect([should(499 + afterMs), should(500 + afterMs)]).toEqual([false, true]);
});

test("a signal expires after 30 days unless it is on offer, and the tally dates from the oldest that still can", async () => {
  const offered = kept(1, { at: 0 });
  const draft = await awaiting([wait(8), wait(9, { offer: offered })]);
  draft.plan.now = KEPT_MS + 100;
  const tally = core.expireSignals(draft, [
    offered,
    kept(2, { at: 100 }),
    kept(3, { at: 101 }),
    kept(4, { at: 900 }),
  ]);
  expect(tally).toEqual({ count: 3, bytes: 80, since: 101 });
  expect(draft.plan.writes.map(({ type, key }) => [type, key])).toEqual([
    ["delete", '"paid"/2'],
    ["delete", "2"],
  ]);
});

test("a call's waits are stored oldest first, keep their offers, and are written only when they change", async () => {
  const draft = await awaiting([wait(7), wait(5, { offer: kept(1) })]);
  const id = idOf(draft, "look");
  const { state } = draft;
  core.setWaits(draft, id, [wait(7), wait(5)]);
  expect(draft.state).toBe(state);
  core.setWaits(draft, id, [wait(6), wait(5)]);
  expect(callOf(draft, "look").waits).toEqual([wait(5, { offer: kept(1) }), wait(6)]);
  core.setWaits(draft, id, []);
  expect(callOf(draft, "look").waits).toBeUndefined();
});

test("offers that lapse move on in order, the oldest signal to the oldest wait, and others stay", async () => {
  const staying = wait(7, { offer: kept(3) });
  const draft = await awaiting(
    [wait(5, { offer: kept(2) }), wait(6, { offer: kept(1) }), staying],
    [wait(8), wait(9), wait(10)],
  );
  core.setWaits(draft, idOf(draft, "look"), [staying]);
  expect([offers(draft, "look"), offers(draft, "pay")]).toEqual([[3], [1, 2, undefined]]);
});

test("a new signal goes to the oldest wait, whichever call has it", async () => {
  const draft = await awaiting([wait(2)], [wait(1)]);
  const { seq } = keep(draft);
  expect([offers(draft, "look"), offers(draft, "pay")]).toEqual([[undefined], [seq]]);
});

test("a sleep takes no signal of its name", async () => {
  const draft = await awaiting([wait(1, { kind: "sleep" })]);
  keep(draft);
  expect(offers(draft, "look")).toEqual([undefined]);
});

test("each wait without an offer gets the oldest kept signal that nobody is offered", async () => {
  const draft = await awaiting(
    [wait(6, { offer: kept(2) }), wait(7), wait(8)],
    [wait(9, { offer: kept(1) })],
  );
  core.offerKeptSignals(draft, idOf(draft, "look"), () => [1, 2, 3, 4, 5].map((seq) => kept(seq)));
  expect(offers(draft, "look")).toEqual([2, 3, 4]);
});

test.each([
  ["came just before the deadline", { until: 1001 }, kept(6), true],
  ["came at the deadline", { until: 1000 }, kept(6), false],
  ["was there before a wait with a timeout of 0", { until: 1000 }, kept(4), true],
  ["the wait has declined", { declined: 6 }, kept(6), false],
  ["follows one that it has declined", { declined: 6 }, kept(7), true],
  ["is about to expire", {}, kept(4, { at: 1001 - KEPT_MS }), true],
  ["has expired", {}, kept(4, { at: 1000 - KEPT_MS }), false],
])("whether a wait may have a signal that %s", async (_, terms, signal, may) => {
  const draft = await awaiting([wait(5, terms)]);
  core.offerKeptSignals(draft, idOf(draft, "look"), () => [signal]);
  expect(offers(draft, "look")).toEqual([may ? signal.seq : undefined]);
});

test.each([
  [[wait(5), wait(6, { until: 1001 })], undefined],
  [[wait(5), wait(6, { until: 1000 })], 6],
  [[wait(5, { until: 900 }), wait(6, { until: 800 })], 6],
  [[wait(5, { until: 900 }), wait(6, { until: 950, offer: kept(1, { at: 899 }) })], 6],
  [[wait(5, { offer: kept(1, { at: 900 }) }), wait(6, { until: 900 })], 6],
  [[wait(5, { offer: kept(2) }), wait(6, { offer: kept(1) })], 6],
  [[wait(5, { offer: kept(1) }), wait(6, { offer: kept(2) })], 5],
  [[wait(5, { offer: kept(1, { at: 2000 }) })], 5],
])("of the waits %j, the first that was over is %s", async (waits, seq) => {
  const draft = await awaiting(waits);
  expect(core.firstEndedWait(draft, idOf(draft, "look"))?.seq).toBe(seq);
});

test("a wait that ends takes its signal off the tally, which goes with the last", async () => {
  const waits = [wait(5, { offer: kept(1) }), wait(6), wait(7, { offer: kept(2) })];
  const draft = await awaiting(waits);
  const id = idOf(draft, "look");
  core.endWait(draft, id, waits[0], { count: 2, bytes: 30, since: 7 });
  expect(callOf(draft, "look").waits).toEqual(waits.slice(1));
  for (const each of waits.slice(1)) core.endWait(draft, id, each, { count: 1, bytes: 20, since: 7 });
  expect(callOf(draft, "look").waits).toBeUndefined();
  expect(writesOf(draft, "signal.tally")).toEqual([{ count: 1, bytes: 20, since: 7 }, "deleted"]);
  expect(writesOf(draft, "signal.body")).toEqual(["deleted", "deleted"]);
});

test("a signal that is declined is reported once, and the wait is offered the next", async () => {
  const draft = await awaiting([wait(5, { offer: kept(1) })], [wait(6)]);
  const decline = (name, body) =>
    core.declineSignal(draft, idOf(draft, name), callOf(draft, name).waits[0], {
      body,
      problem: "It is no text.",
      kept: () => [kept(1), kept(2)],
    });
  decline("look", BODY);
  decline("pay", { ...BODY, reported: true });
  expect([offers(draft, "look"), offers(draft, "pay")]).toEqual([[2], [undefined]]);
  expect(writesOf(draft, "signal.body")).toEqual([{ ...BODY, reported: true }]);
  const error =
    'Signal "paid" with id "one" does not fit the schema that look waits with, so the wait goes on. Send one that fits, under a new id. It is no text.';
  expect(eventsOf(draft, "wait_error")).toEqual([
    { invocationId: idOf(draft, "look"), toolName: "look", signalId: "one", error },
  ]);
});

test("a call that stops for a drain gives up its waits, and no message can interrupt it", async () => {
  const draft = await awaiting([wait(5, { offer: kept(1) })], [wait(6)]);
  core.suspendCall(draft, idOf(draft, "look"), { for: "drain" });
  play(draft, "send Stop");
  const { suspended, waits, interruptible, interrupted } = callOf(draft, "look");
  expect({ suspended, waits, interruptible, interrupted }).toEqual({ suspended: true });
  expect(offers(draft, "pay")).toEqual([1]);
});

test.each([
  ["is open", "await look paid until=1001; stop look interruptible=true", true],
  ["is over", "await look paid until=1000; stop look interruptible=true", undefined],
  ["is not interruptible", "await look paid; stop look", undefined],
  ["belongs to an aborted run", "await look paid; stop look interruptible=true; abort", undefined],
])("whether a message interrupts a wait that %s", async (_, inputs, interrupted) => {
  const draft = await draftAfter(`${RUNNING}; ${inputs}; follow-up Stop`);
  expect(callOf(draft, "look").interrupted).toBe(interrupted);
  expect(draft.state.inbox.map(({ kind }) => kind)).toEqual([interrupted ? "steer" : "followUp"]);
});
