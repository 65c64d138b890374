import { createHost, errorReporter } from "@keelson/host";
import { InvalidInput, memoryRepo } from "@keelson/session";
import { expect, onTestFinished, test, vi } from "vitest";
import { gate } from "../../runtime/test/support.ts";
import { hosting } from "./support.ts";

const NO_REPO = "The host needs a `repo`. Await sqliteRepo or jsonlRepo for one.";

function standardError() {
  const spy = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => spy.mockRestore());
  return spy.mock.calls;
}

test.each([
  [{ repo: undefined }, NO_REPO],
  [{ repo: Promise.resolve() }, NO_REPO],
  [{ agent: {} }, "The host needs an `agent` function. Pass one such as () => ({ model, tools })."],
  [{ concurrency: 0 }, "concurrency is 0. Pass a whole number of at least 1."],
  [{ concurrency: 1.5 }, "concurrency is 1.5. Pass a whole number of at least 1."],
  [{ idleMs: -1 }, "idleMs is -1. Pass a whole number of at least 0."],
  [{ scanMs: 0 }, "scanMs is 0. Pass a whole number of at least 1."],
  ...["onOpen", "onResult", "onWait", "onError"].map((name) => [
    { [name]: "log" },
    `${name} is not a function. Pass one, or leave it out.`,
  ]),
])("createHost refuses %j, and says what to pass", (options, message) => {
  const start = () => createHost({ repo: memoryRepo(), agent: () => ({}), ...options });
  expect(start).toThrow(new InvalidInput(message));
});

test("createHost refuses an option that it does not know", () => {
  expect(() => createHost({ repo: memoryRepo(), agent: () => ({}), idle: 1 })).toThrow(/createHost/);
});

test("by default the store is scanned every five seconds, and an idle session is closed after ten", async () => {
  const site = await hosting();
  const start = site.clock.now();
  await site.start().use("s", () => {});
  await site.clock.advance(0);
  expect(site.clock.timers).toEqual([start + 5000, start + 10_000]);
  await site.clock.advance(9999);
  expect([...site.open]).toEqual(["s"]);
  await site.clock.advance(1);
  expect([...site.open]).toEqual([]);
});

test("a session that is used again is idle from then, and the one idle longest makes room", async () => {
  const site = await hosting();
  const host = site.start({ concurrency: 2, idleMs: 1000 });
  for (const id of ["a", "b", "a", "c"]) {
    await host.use(id, () => {});
    await site.clock.advance(100);
  }
  expect([...site.open]).toEqual(["a", "c"]);
  await site.clock.advance(799);
  expect([...site.open]).toEqual(["a", "c"]);
  await site.clock.advance(1);
  expect([...site.open]).toEqual(["c"]);
});

test("a session is not closed for being idle while it is in use", async () => {
  const site = await hosting();
  const host = site.start({ idleMs: 1000 });
  await host.use("s", () => {});
  const work = gate();
  const used = host.use("s", (harness) => work.then(() => harness.lanes()));
  await site.clock.advance(2000);
  work.resolve();
  expect([(await used).length, site.open.size]).toEqual([1, 1]);
});

test.each([
  [undefined, "Keelson's host had an error in its store."],
  ["100%d", 'Keelson\'s host had an error in session "100%d".'],
])("without onError, a failure in %s goes to standard error", (sessionId, text) => {
  const printed = standardError();
  const error = new Error("down");
  errorReporter(undefined)(error, sessionId);
  expect(printed).toEqual([["%s", text, error]]);
});

test.each([
  [
    "throws",
    (failure) => {
      throw failure;
    },
  ],
  ["rejects", (failure) => Promise.reject(failure)],
])("an onError that %s has its own failure printed", async (_, fail) => {
  const { clock } = await hosting();
  const printed = standardError();
  const failure = new Error("The log is full.");
  errorReporter(() => fail(failure))(new Error("down"), "s");
  await clock.advance(0);
  expect(printed).toEqual([["%s", 'Keelson\'s host had an error in session "s".', failure]]);
});
