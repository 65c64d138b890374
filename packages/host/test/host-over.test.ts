import { dispatch, hostOver, isRefusal, SessionSetAside, withId } from "@keelson/host";
import { fakeClock } from "@keelson/runtime/testing";
import { Closed, InvalidInput, memoryRepo, ok, SessionInUse, SessionNotFound } from "@keelson/session";
import { expect, onTestFinished, test, vi } from "vitest";
import { hosting, send } from "./support.ts";

const id = expect.any(String);
const message = { role: "user", content: [{ type: "text", text: "hi" }], timestamp: fakeClock().now() };
const LEFT = new Closed("The caller has left.");

/** A host over a backend that only notes what it is asked. */
function overBackend(apply = async () => ok({})) {
  const backend = {
    repo: memoryRepo(),
    clock: fakeClock(),
    apply: vi.fn(apply),
    awaitResult: vi.fn(),
    watch: vi.fn(),
    close: vi.fn(async () => {}),
  };
  const host = hostOver(backend);
  onTestFinished(() => host.close());
  return { host, backend };
}

test.each([
  ["send", ["hi", { lane: "a" }], { message, lane: "a", id }],
  ["send", ["hi", { id: "mine" }], { message, id: "mine" }],
  ["approve", ["i", { by: "ann" }], { invocationId: "i", by: "ann" }],
  ["deny", ["i", { reason: "no" }], { invocationId: "i", reason: "no" }],
  ["signal", ["paid", 7, {}], { name: "paid", value: 7, id }],
  ["cancelQueued", ["e", { lane: "a" }], { entryId: "e", lane: "a" }],
  ["unschedule", ["daily"], { name: "daily" }],
  ["abort", [{ keepBackground: true }], { keepBackground: true }],
  ["continue", [{}], { operationId: id }],
  ["compact", [{ operationId: "mine" }], { operationId: "mine" }],
  ["delete", [], {}],
  ["redact", ["e"], { entryId: "e" }],
])("%s(%j) gives the backend its command, with the caller's context", async (kind, args, fields) => {
  const { host, backend } = overBackend();
  const context = { abortSignal: new AbortController().signal };
  await host[kind]("s", ...args, context);
  expect(backend.apply.mock.calls).toEqual([["s", { kind, ...fields }, context]]);
});

test("a command that starts nothing is given no id", () => {
  expect(withId({ kind: "abort" })).toEqual({ kind: "abort" });
});

test.each([
  ["", { kind: "abort" }, /A session id/],
  ["s", { kind: "send", message: "hi", output: { name: { type: "string" } } }, /The output schema/],
  ["s", { kind: "send", message: "hi", limits: { maxTurns: -1 } }, /maxTurns/],
  ["s", { kind: "schedule", name: "n", message: "hi", cron: "never" }, /cron/i],
])("for session %j, %j is refused before it reaches the backend", async (sessionId, command, text) => {
  const { host, backend } = overBackend();
  const { error } = await host.execute(sessionId, command);
  expect([error.name, error.message]).toEqual(["InvalidInput", expect.stringMatching(text)]);
  expect(backend.apply).not.toHaveBeenCalled();
});

test.each([
  new InvalidInput("bad"),
  new SessionInUse("s"),
  new SessionNotFound("s"),
  new SessionSetAside("s", { reason: "It kills." }),
  new Closed("closed"),
])("$name from the backend is a call's result", async (error) => {
  const { host } = overBackend(() => Promise.reject(error));
  expect([isRefusal(error), await host.abort("s")]).toEqual([true, { ok: false, error }]);
});

test.each([new Error("down"), "down"])("any other failure rejects the call: %s", async (error) => {
  await expect(overBackend(() => Promise.reject(error)).host.abort("s")).rejects.toBe(error);
});

test("a caller that has left is rejected with its own reason, even one that looks like a refusal", async () => {
  const { host, backend } = overBackend();
  const context = { abortSignal: AbortSignal.abort(LEFT) };
  await expect(host.abort("s", {}, context)).rejects.toBe(LEFT);
  await expect(host.watch("s", {}, context)).rejects.toBe(LEFT);
  expect([backend.apply.mock.calls, backend.watch.mock.calls]).toEqual([[], []]);
});

test.each([
  ["s", { tail: 0 }, "tail is 0. Pass a whole number of at least 1."],
  ["s", { lane: "" }, "A lane's name"],
  ["s", { last: 1 }, "watch"],
  ["", {}, "A session id"],
])("watch(%j, %j) is refused", async (sessionId, choice, text) => {
  await expect(overBackend().host.watch(sessionId, choice)).rejects.toThrow(text);
});

test("close checks its options, gives thirty seconds by default, and closes the backend once", async () => {
  const { host, backend } = overBackend();
  await expect(host.close({ timeoutMs: -1 })).rejects.toThrow("timeoutMs is -1.");
  await expect(host.close({ timeout: 1 })).rejects.toThrow("close");
  expect(await host.health()).toEqual({ ok: true });
  await Promise.all([host.close(), host.close({ timeoutMs: 1 })]);
  expect(backend.close.mock.calls).toEqual([[30_000]]);
});

test("a closed host refuses every call, and says where its work is", async () => {
  const site = await hosting();
  const host = site.start();
  await host.close();
  const error = new Closed("The host is closed. Unfinished work is stored, and the next host resumes it.");
  expect(await host.send("s", "hi")).toEqual({ ok: false, error });
  await expect(host.watch("s")).rejects.toEqual(error);
  await expect(host.use("s", expect.unreachable)).rejects.toEqual(error);
  expect([site.opened, site.clock.timers]).toEqual([[], []]);
});

test("use refuses a bad id, and a caller that left while its session was being opened", async () => {
  const caller = new AbortController();
  const host = (await hosting()).start({ onOpen: () => caller.abort(LEFT) });
  await expect(host.use("", expect.unreachable)).rejects.toThrow("A session id");
  await expect(host.use("s", expect.unreachable, { abortSignal: caller.signal })).rejects.toBe(LEFT);
});

test("a harness takes neither a delete, nor a retry with ifTip", async () => {
  const host = (await hosting()).start();
  const { runId } = await (await send(host, "s", "hi")).answer();
  await host.use("s", async (harness) => {
    await expect(dispatch(harness, { kind: "delete" })).rejects.toEqual(
      new InvalidInput("A harness cannot delete its own session. Call host.delete, or close it first."),
    );
    expect((await dispatch(harness, { kind: "continue", failedRun: runId, ifTip: null })).error).toEqual(
      new InvalidInput("A retry is refused by itself if its lane has gone on. Pass ifTip or failedRun."),
    );
  });
});
