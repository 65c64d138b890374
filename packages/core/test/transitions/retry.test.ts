import * as core from "@keelson/core/internal";
import { expect, test } from "vitest";
import { ASKED, draftAfter, eventsOf, identity, play, READY, standing, writesOf } from "../stories/drafts.ts";

const BILLED = { retryable: true };
const OUTAGE = { retryable: true, outage: true };
const BUSY = { ...OUTAGE, busy: true };
const ALONE = { ...OUTAGE, alone: true };
const UNREACHABLE = { retryable: true, unreachable: true };
const EXCUSED = { retryable: true, excused: true };
const PATIENT = { giveUpAfterMs: 1_000_000 };

const times = (count, failure) => Array(count).fill(failure);

/** Fails one attempt after another, sitting through each wait. Gives the length of each, and last how the run ended. */
function waitsAfter(draft, failures) {
  return failures.map((failure) => {
    core.failRequest(draft, "Down.", failure);
    if (!draft.state.operation) return standing(draft);
    const waitMs = draft.operation.state.notBefore - draft.now;
    draft.plan.now += waitMs;
    core.startRetry(draft);
    return waitMs;
  });
}

test.each([
  [
    "doubles up to maxDelayMs",
    { maxAttempts: 5, maxDelayMs: 500 },
    times(5, BILLED),
    [100, 200, 400, 500, "retries_exhausted"],
  ],
  [
    "in an outage doubles up to maxOutageDelayMs",
    { ...PATIENT, maxDelayMs: 300, maxOutageDelayMs: 900 },
    times(5, OUTAGE),
    [100, 200, 400, 800, 900],
  ],
  [
    "in an outage stops at maxDelayMs if there is no other bound",
    { ...PATIENT, maxDelayMs: 300 },
    times(4, OUTAGE),
    [100, 200, 300, 300],
  ],
  [
    "for a busy provider stops at maxDelayMs",
    { ...PATIENT, maxDelayMs: 300, maxOutageDelayMs: 900 },
    times(4, BUSY),
    [100, 200, 300, 300],
  ],
  [
    "for a busy provider is no longer than in an outage",
    { ...PATIENT, maxOutageDelayMs: 150 },
    times(2, BUSY),
    [100, 150],
  ],
  [
    "of nothing grows once an outage has passed maxAttempts",
    { ...PATIENT, baseDelayMs: 0 },
    times(4, OUTAGE),
    [0, 0, 4, 8],
  ],
  [
    "is the last when an outage has lasted giveUpAfterMs",
    { giveUpAfterMs: 700 },
    times(4, OUTAGE),
    [100, 200, 400, "retries_exhausted"],
  ],
  [
    "goes on a moment before that",
    { giveUpAfterMs: 701 },
    times(5, OUTAGE),
    [100, 200, 400, 800, "retries_exhausted"],
  ],
  [
    "starts anew after an outage, which spends no attempt",
    PATIENT,
    [...times(3, OUTAGE), ...times(3, BILLED)],
    [100, 200, 400, 100, 200, "retries_exhausted"],
  ],
  [
    "is none after an excused failure, which spends no attempt",
    {},
    [EXCUSED, BILLED, EXCUSED, BILLED, BILLED],
    [0, 100, 0, 200, "retries_exhausted"],
  ],
  [
    "is the longer of the backoff and Retry-After",
    {},
    [
      { ...BILLED, retryAfter: { delayMs: 150.5 } },
      { ...BILLED, retryAfter: { delayMs: 150 } },
    ],
    [151, 200],
  ],
  ["ends no later than a date can", {}, [{ ...BILLED, retryAfter: { at: 1e300 } }], [core.LAST_DATE - 1000]],
])("the wait %s", async (_, retry, failures, waits) => {
  expect(waitsAfter(await draftAfter(READY, { retry }), failures)).toEqual(waits);
});

test.each([
  [OUTAGE, 88],
  [BUSY, 63],
])(
  "jitter takes up to a quarter off a wait, and three quarters for a busy provider: %o",
  async (failure, waitMs) => {
    expect(waitsAfter(await draftAfter(READY, { retry: PATIENT, random: 0.5 }), [failure])).toEqual([waitMs]);
  },
);

test("the fifth failure beside requests that were answered blames the history, whatever came between", async () => {
  const draft = await draftAfter(READY, { retry: { ...PATIENT, maxDelayMs: 100 } });
  expect(waitsAfter(draft, [ALONE, OUTAGE, ALONE, BILLED, ALONE, ALONE])).toEqual(times(6, 100));
  expect(core.setbacksOf(draft.operation.state)).toEqual({
    excused: 5,
    firstAt: 1000,
    lastAt: 1500,
    alone: 4,
  });
  waitsAfter(draft, [ALONE]);
  expect(draft.state.lastResult.error).toEqual({
    code: "provider_error",
    message:
      "The provider answers others, but keeps failing this request (Down.). The cause is probably in the history. Compact it, or go back to an earlier entry.",
  });
});

test("billed failures leave no setbacks, and a first attempt has none of an earlier request's", async () => {
  const draft = await draftAfter(READY);
  waitsAfter(draft, [BILLED]);
  expect(core.setbacksOf(draft.operation.state)).toBeUndefined();
  expect(core.setbacksOf({ attempt: 1, turn: { setbacks: { excused: 2 } } })).toBeUndefined();
});

test.each([
  [PATIENT, UNREACHABLE, 9999, "assistant.retry_wait"],
  [PATIENT, UNREACHABLE, 10_000, "retries_exhausted"],
  [{ ...PATIENT, baseDelayMs: 2000 }, UNREACHABLE, 19_999, "assistant.retry_wait"],
  [{ ...PATIENT, baseDelayMs: 2000 }, UNREACHABLE, 20_000, "retries_exhausted"],
  [{}, UNREACHABLE, 500_000, "assistant.retry_wait"],
  [PATIENT, { ...UNREACHABLE, outage: true }, 500_000, "assistant.retry_wait"],
  [PATIENT, BILLED, 500_000, "assistant.retry_wait"],
])(
  "only an address that has never answered is given up early: %o, %o, after %i ms",
  async (retry, failure, afterMs, then) => {
    const draft = await draftAfter(READY, { retry });
    waitsAfter(draft, [failure]);
    draft.plan.now = 1000 + afterMs;
    core.failRequest(draft, "Down.", failure);
    expect(standing(draft)).toBe(then);
  },
);

test.each([
  [UNREACHABLE, "Down. Check the base URL of p/m."],
  [{ ...UNREACHABLE, outage: true }, "Down."],
  [BILLED, "Down."],
])("only such an address has the error point to the base URL: %o", async (failure, message) => {
  const draft = await draftAfter(READY, { maxAttempts: 1 });
  core.failRequest(draft, "Down.", { ...failure, model: identity("m") });
  expect(draft.state.lastResult.error).toEqual({ code: "retries_exhausted", message });
});

test("a retry says when its outage will be given up, once that has passed maxAttempts", async () => {
  const draft = await draftAfter(READY, { maxAttempts: 2, retry: { giveUpAfterMs: 5000 } });
  waitsAfter(draft, [OUTAGE, OUTAGE]);
  expect(eventsOf(draft, "retry_scheduled")).toEqual([
    { attempt: 2, maxAttempts: 2, nextAttemptAt: 1100, error: "Down." },
    { attempt: 3, maxAttempts: 2, nextAttemptAt: 1300, error: "Down.", giveUpAt: 6000 },
  ]);
});

test.each([
  [60_000, undefined],
  [60_001, 1_001_000],
])("so does one whose wait is over maxDelayMs: %i ms", async (delayMs, giveUpAt) => {
  const draft = await draftAfter(READY, { retry: PATIENT });
  const wait = core.scheduleRetry(draft, "Down.", { ...OUTAGE, retryAfter: { delayMs } });
  expect(wait).toEqual({ attempt: 2, notBefore: 1000 + delayMs, since: 1000, giveUpAt });
});

test("under a host, a crash spends no attempt and leaves no wait", async () => {
  const draft = await draftAfter(ASKED, { hosting: "agent", maxAttempts: 1 });
  play(draft, "recover-response");
  expect(draft.operation.state).toMatchObject({ at: "assistant.retry_wait", attempt: 2, notBefore: 1000 });
  expect(writesOf(draft, "mark")).toEqual([]);
});

test("a run that asks its quota again leaves a second mark only if a retry has come between", async () => {
  const draft = await draftAfter(`${READY}; quota-holds until=2000; retry`);
  play(draft, "quota-holds until=3000; retry");
  expect(writesOf(draft, "mark")).toEqual([]);
  waitsAfter(draft, [BILLED]);
  expect(core.waitsForQuota(draft.operation)).toBe(false);
  play(draft, "quota-holds until=4000");
  expect(core.waitsForQuota(draft.operation)).toBe(true);
  expect(writesOf(draft, "mark")).toEqual([
    { kind: "retry", name: "", at: 1000, until: 1100 },
    { kind: "quota", name: "k", at: 1100, until: 4000 },
  ]);
  play(draft, "retry; request");
  expect(draft.operation.state.turn).toEqual({});
});

test("a wait for a retry is none for a quota", async () => {
  expect(core.waitsForQuota((await draftAfter(`${ASKED}; respond fails=transient`)).operation)).toBe(false);
});

test.each([
  ["assistant", READY],
  ["summary", "append Hi; navigate Nowhere summarize=true; decide-summary"],
])("an attempt that is put off is not spent: %s", async (kind, script) => {
  const draft = await draftAfter(script);
  const before = draft.operation.state;
  core.putOffAttempt(draft, 4999.5);
  expect(draft.operation.state).toEqual({
    ...before,
    at: `${kind}.retry_wait`,
    notBefore: 5000,
    since: 1000,
  });
  expect(writesOf(draft, "mark")).toEqual([{ kind: "retry", name: "", at: 1000, until: 5000 }]);
});
