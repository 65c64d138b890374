import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  BUSY,
  calls,
  elapse,
  eventually,
  expectUsable,
  gate,
  history,
  lines,
  never,
  snapshotOf,
  tool,
  world,
} from "./support.ts";

const PENDING = { deferred: "job" };
const GO = { prompt: "Go", operationId: "run" };

describe.each(BACKENDS)("a deferred response on %s", (backend) => {
  async function deferred(polls, { more = [], port = {}, ...options } = {}) {
    const w = world(backend);
    const models = { ...scriptedModels([PENDING, ...more], { polls }), ...port };
    const { harness } = await w.open(models, options);
    const outcome = unwrap(await harness.prompt(GO));
    expect(outcome).toMatchObject({ kind: "suspended", reason: "deferred", handle: { id: "job" } });
    return { w, harness, models };
  }

  test("is polled once for each permit, across restarts, and never sent again", async () => {
    const { w, models } = await deferred([PENDING, BUSY, "Done"]);
    expect(w.clock.timers).toEqual([]);
    let { harness } = await w.open(models);
    expect(unwrap(await harness.drive({ operationId: "run" })).reason).toBe("deferred");
    expect(models.polled).toEqual([]);

    expect(unwrap(await harness.resume()).reason).toBe("deferred");
    expect(unwrap(await harness.drive({ operationId: "run", pollDeferred: true })).reason).toBe("deferred");
    ({ harness } = await w.open(models));
    expect((await snapshotOf(harness)).operation.deferred).toMatchObject({ poll: 2 });
    expect(await history(harness)).toEqual(["user: Go", "assistant: "]);

    expect(messageText(unwrap(await harness.prompt(GO)).finalMessage)).toBe("Done");
    expect([models.requests.length, models.polled.length]).toEqual([1, 3]);
    await expectUsable(w);
  });

  test("goes on to its tools, and its placeholder is never sent", async () => {
    const tools = [tool("look", () => "Seen")];
    const { harness, models } = await deferred([calls("look")], { more: ["Done"], tools });
    await harness.steer("X");
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(lines(models.requests[1].messages)).toEqual([
      "user: Go",
      "assistant: ",
      "toolResult: Seen",
      "user: X",
    ]);
  });

  test("fails the run if the provider has lost it", async () => {
    const { w, harness } = await deferred([{ error: { status: 404, message: "No such job" } }]);
    expect(unwrap(await harness.resume()).error).toEqual({ code: "provider_error", message: "No such job" });
    await expectUsable(w);
  });

  test("ends the run if it finished with nothing in it", async () => {
    const { w, harness } = await deferred(() => "");
    expect(unwrap(await harness.resume()).error.message).toMatch(/empty response/);
    await expectUsable(w);
  });

  test("a poll that stalls spends its permit", async () => {
    let polls = 0;
    const poll = () => {
      polls++;
      return never();
    };
    const { w, harness } = await deferred([], { port: { poll }, limits: { streamIdleMs: 900 } });
    let outcome = {};
    void harness.resume().then(({ value }) => {
      outcome = value;
    });
    await elapse(w, 900);
    await eventually(() => expect(polls > 1 || outcome.kind).toBeTruthy());
    expect([polls, outcome.reason]).toEqual([1, "deferred"]);
  });

  test("an abort during a poll cancels it at the provider", async () => {
    const { w, harness, models } = await deferred([{ hang: true }]);
    void harness.resume();
    await eventually(() => expect(models.polled).toHaveLength(1));

    expect(unwrap(await harness.abort()).kind).toBe("aborted");
    expect(models.cancelled).toMatchObject([{ id: "job" }]);
    await expectUsable(w);
  });

  test("an abort just as its handle arrives cancels it at the provider", async () => {
    const { harness, models } = await world(backend).open([PENDING]);
    harness.hooks.on("after_response", async () => void (await harness.requestAbort("run")));
    expect(unwrap(await harness.prompt(GO)).kind).toBe("aborted");
    expect(models.cancelled).toMatchObject([{ id: "job" }]);
  });

  test("a cancel that fails does not hold the abort", async () => {
    const { w, harness } = await deferred([], { port: { cancel: () => Promise.reject(new Error("Down")) } });
    expect(unwrap(await harness.abort()).kind).toBe("aborted");
    await expectUsable(w);
  });

  test("a cancel that hangs holds it only for the grace", async () => {
    const { w, harness } = await deferred([], { port: { cancel: never } });
    const abort = harness.abort();
    await elapse(w, 5000);
    expect(unwrap(await abort).kind).toBe("aborted");
    await expectUsable(w);
  });

  test("close signals a cancel that is in flight", async () => {
    const asked = gate();
    const cancel = (request) => {
      asked.resolve(request);
      return never();
    };
    const { harness } = await deferred([], { port: { cancel } });
    const abort = harness.abort();
    const { signal } = await asked;
    await harness.close();
    expect([(await abort).error.name, signal.aborted]).toEqual(["Closed", true]);
  });

  test.each([
    ["has no id", { ...scriptedModels(() => ({ deferred: "" })) }, /valid handle/],
    ["cannot be polled", { ...scriptedModels(() => PENDING), poll: undefined }, /cannot poll/],
  ])("a handle that %s fails the run", async (_, models, message) => {
    const w = world(backend);
    const { harness } = await w.open(models);
    expect(unwrap(await harness.prompt(GO)).error.message).toMatch(message);
    await expectUsable(w);
  });
});
