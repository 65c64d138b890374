import { awaitAnswer, ProviderUnavailable, SessionDriver, StoreFollower } from "@keelson/host";
import { unwrap } from "@keelson/session";
import { expect, test, vi } from "vitest";
import { gate, obedient, tool, world } from "../../runtime/test/support.ts";

const DONE = { isWaiting: false, stalled: false, backoffs: {} };
const nap = tool("nap", (_args, call) => call.sleep("nap", 300), { replay: "safe" });

async function driving({ script = obedient, agent = {}, on = world(), ...options } = {}) {
  const { harness } = await on.open(script, { outbox: !!options.onResult, ...agent });
  const { clock } = on;
  const errors = [];
  const driver = new SessionDriver(harness, { clock, onError: (error) => errors.push(error), ...options });
  const queue = async (text, more) => unwrap(await harness.send(text, { drive: false, ...more }));
  return { on, harness, clock, start: clock.now(), errors, driver, queue };
}

test("a driver tells of new work, starts it only at drive, and a second drive joins the first", async () => {
  const [onWork, onResult] = [vi.fn(), vi.fn()];
  const { driver, queue, clock } = await driving({ onWork, onResult });
  await queue("hi");
  await clock.advance(0);
  expect([onWork.mock.calls.length, onResult.mock.calls]).toEqual([1, []]);
  const driven = driver.drive();
  expect(driver.drive()).toBe(driven);
  expect(await driven).toEqual(DONE);
  expect(onResult.mock.calls).toEqual([[expect.objectContaining({ kind: "completed" }), "s"]]);
});

test.each([
  ["a person", { agent: { tools: [tool("nap", () => "", { approval: true })] } }, true, undefined],
  ["a time of its own", { agent: { tools: [nap] } }, true, 300],
  ["a retry", { script: () => ({ error: { message: "busy", retryable: true } }) }, false, 1000],
])(
  "a pause says whether to let go of a run that waits for %s, and when to wake it",
  async (_, options, isWaiting, inMs) => {
    const { driver, queue, start } = await driving(options);
    await queue("call nap");
    expect(await driver.drive()).toEqual({ ...DONE, isWaiting, wakeAt: inMs && start + inMs });
  },
);

test("a delayed message gives the time to wake at, and is delivered then and no sooner", async () => {
  const { driver, queue, clock, start } = await driving();
  await queue("hi", { notBefore: start + 500 });
  await clock.advance(499);
  expect(await driver.drive()).toEqual({ ...DONE, wakeAt: start + 500 });
  await clock.advance(1);
  expect(await driver.drive()).toEqual(DONE);
});

test("a run that fails backs off, has one early try at reconsider, and is forgotten once it ends", async () => {
  const { harness, driver, queue, clock, start, errors } = await driving();
  const mend = harness.hooks.on("before_drive", () => Promise.reject(new Error("down")));
  await queue("hi");
  const { operation } = (await harness.watch()).snapshot;
  const stalledUntil = (inMs, failures) => ({
    isWaiting: false,
    stalled: true,
    wakeAt: start + inMs,
    backoffs: { [`run/${operation.id}`]: { at: start + inMs, failures } },
  });
  expect(await driver.drive()).toEqual(stalledUntil(1000, 1));
  await clock.advance(999);
  expect(await driver.drive()).toEqual(stalledUntil(1000, 1));
  await clock.advance(1);
  expect(await driver.drive()).toEqual(stalledUntil(3000, 2));
  driver.reconsider();
  expect(await driver.drive()).toEqual(stalledUntil(5000, 3));
  expect(errors).toHaveLength(3);
  mend();
  unwrap(await harness.requestAbort(operation.id));
  expect(await driver.drive()).toEqual(DONE);
});

test("a run that lacks a tool says so, and is woken sooner for a call beside it that sleeps", async () => {
  const pay = tool("pay", () => "paid", { approval: true });
  const first = await driving({ agent: { tools: [nap, pay] } });
  await first.queue("call nap pay");
  await first.driver.drive();
  const [{ invocationId }] = (await first.harness.watch()).snapshot.operation.approvals;
  unwrap(await first.harness.approve(invocationId));
  const { driver, clock, start, errors } = await driving({ on: first.on, agent: { tools: [nap] } });
  const missing = [{ tools: ["pay"] }];
  expect(await driver.drive()).toMatchObject({ stalled: true, missing, wakeAt: start + 300 });
  expect(errors.map(({ name }) => name)).toEqual(["MissingIdentities"]);
  await clock.advance(300);
  expect(await driver.drive()).toMatchObject({ stalled: true, missing, wakeAt: start + 2300 });
});

test("results that are refused equally often share a backoff, which the next driver goes on from", async () => {
  const onResult = vi.fn(() => Promise.reject(new Error("no")));
  const { on, driver, queue, clock, start } = await driving({ onResult });
  const groupsOf = ({ refused }) => refused.onResult.map(({ failures, at }) => [failures, at - start]);
  await queue("one");
  expect(groupsOf(await driver.drive())).toEqual([[1, 1000]]);
  await clock.advance(1000);
  expect(groupsOf(await driver.drive())).toEqual([[2, 3000]]);
  for (const text of ["two", "three"]) await queue(text).then(() => driver.drive());
  const previous = await driver.drive();
  expect([groupsOf(previous), previous.wakeAt, previous.stalled]).toEqual([
    [
      [2, 3000],
      [1, 2000],
    ],
    start + 2000,
    true,
  ]);

  const taken = [];
  const next = await driving({
    on,
    previous,
    onResult: (result) => taken.push(result.finalMessage.content[0].text),
  });
  expect([await next.driver.drive(), taken]).toEqual([previous, []]);
  await clock.advance(1000);
  expect([groupsOf(await next.driver.drive()), taken]).toEqual([[[2, 3000]], ["re: two", "re: three"]]);
  await clock.advance(1000);
  expect([await next.driver.drive(), taken.at(-1)]).toEqual([DONE, "re: one"]);
});

test.each([
  [375_000, 0],
  [375_001, 1],
])("a backoff with %i ms left is over only if none can be that long", async (leftMs, offers) => {
  const { on, driver, queue, start } = await driving({ onResult: () => Promise.reject(new Error("no")) });
  await queue("one");
  const pause = await driver.drive();
  const refused = { onResult: [{ ...pause.refused.onResult[0], at: start + leftMs }] };
  const onResult = vi.fn();
  await (await driving({ on, onResult, previous: { ...pause, refused } })).driver.drive();
  expect(onResult).toHaveBeenCalledTimes(offers);
});

test("a result's count of refusals stops at ten, where its backoff stops growing", async () => {
  const { driver, queue, clock } = await driving({ onResult: () => Promise.reject(new Error("no")) });
  await queue("one");
  const counts = [];
  for (let tries = 0; tries < 11; tries++) {
    const { wakeAt, refused } = await driver.drive();
    counts.push(refused.onResult[0].failures);
    await clock.advance(wakeAt - clock.now());
  }
  expect(counts).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10]);
});

test("a hook that fails is reported by its name, and a listener that fails is not", async () => {
  const { harness, driver, queue, errors } = await driving();
  harness.hooks.on("after_response", () => Promise.reject(new Error("down")));
  harness.events.on("turn_end", () => Promise.reject(new Error("deaf")));
  await queue("hi");
  await driver.drive();
  expect(errors.map(String)).toEqual(["HookFailed: The after_response hook failed: down"]);
});

test("a commit that fails rejects the drive and goes to onFault, and not to onError", async () => {
  const onFault = vi.fn();
  const { on, driver, queue, clock, errors } = await driving({ onFault });
  await queue("hi");
  on.before.commit = () => Promise.reject(new Error("The disk is full."));
  const fault = await driver.drive().catch((error) => error);
  await clock.advance(0);
  expect([fault.name, onFault.mock.calls, errors]).toEqual(["HarnessFault", [[fault, driver]], []]);
});

test("a handler that fails after its harness has closed is not reported, and its result is kept", async () => {
  const held = gate();
  const { on, harness, driver, queue, clock, errors } = await driving({ onResult: () => held });
  await queue("hi");
  const driven = driver.drive().catch(({ name }) => name);
  await clock.advance(0);
  await harness.close();
  held.reject(new Error("no"));
  expect([await driven, errors]).toEqual(["Closed", []]);
  const onResult = vi.fn();
  await (await driving({ on, onResult })).driver.drive();
  expect(onResult).toHaveBeenCalledOnce();
});

test("awaitAnswer gives the result of the run that a driver makes of a message, and then follows no more", async () => {
  const { on, harness, driver, queue, clock } = await driving();
  const follower = new StoreFollower({ repo: on.repo, clock, pollMs: 100, report: expect.unreachable });
  await follower.attach(harness);
  await queue("hi", { id: "m" });
  const answer = awaitAnswer(follower.session("s"), "m", {});
  await driver.drive();
  expect(await answer).toMatchObject({ kind: "completed", finalMessage: { content: [{ text: "re: hi" }] } });
  await follower.release(harness);
  expect(clock.timers).toEqual([]);
});

test("an outage's report says when the run tries again, and when it gives up", () => {
  const error = new ProviderUnavailable("side", { nextAttemptAt: 1000, error: "503" }, 60_000);
  expect({ ...error, message: error.message }).toEqual({
    name: "ProviderUnavailable",
    lane: "side",
    nextAttemptAt: 1000,
    giveUpAt: 60_000,
    message:
      'The run on lane "side" is waiting for its provider. It tries again at 1970-01-01T00:00:01.000Z, and gives up at 1970-01-01T00:01:00.000Z. The cause: 503',
  });
});
