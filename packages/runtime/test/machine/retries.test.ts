import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  BUSY,
  calls,
  elapse,
  eventually,
  expectUsable,
  history,
  lines,
  NO_BACKOFF,
  nextEvent,
  tool,
  world,
} from "./support.ts";

const GO = { prompt: "Go", operationId: "run" };
const limited = (retryAfter) => ({
  error: { message: "Slow down", status: 429, retryable: true, retryAfter },
});

describe.each(BACKENDS)("retries on %s", (backend) => {
  test("back off by doubling up to the cap, and end after maxAttempts", async () => {
    const w = world(backend);
    const { harness, models } = await w.open(() => BUSY, { retry: { maxAttempts: 5, maxDelayMs: 5000 } });
    const run = harness.prompt(GO);
    for (const ms of [1000, 2000, 4000, 5000]) await elapse(w, ms);

    expect(unwrap(await run).error).toEqual({ code: "retries_exhausted", message: "Busy" });
    expect(models.requests.map(({ messages }) => lines(messages))).toEqual(Array(5).fill(["user: Go"]));
    await expectUsable(w);
  });

  test("jitter shortens a backoff, but never below Retry-After", async () => {
    const w = world(backend);
    const clock = { ...w.clock, random: () => 0.8 };
    const { harness } = await w.open([BUSY, limited({ delayMs: 1900 }), "Done"], { clock });
    const run = harness.prompt(GO);
    await elapse(w, 800);
    await elapse(w, 1900);
    expect(unwrap(await run).kind).toBe("completed");
  });

  test("a wait over maxDelayMs suspends the run, until little enough of it is left", async () => {
    const w = world(backend);
    const nextAttemptAt = w.clock.now() + 100_000;
    const { harness, models } = await w.open([limited({ at: nextAttemptAt }), "Done"]);
    const suspended = { kind: "suspended", reason: "retry", attempt: 2, nextAttemptAt };
    expect(unwrap(await harness.prompt(GO))).toMatchObject(suspended);
    expect(unwrap(await harness.resume())).toMatchObject(suspended);
    expect(w.clock.timers).toEqual([]);

    await w.clock.advance(40_000);
    const run = harness.resume();
    await elapse(w, 60_000);
    expect(unwrap(await run).kind).toBe("completed");
    expect(models.requests).toHaveLength(2);
  });

  test("drive sleeps only if it is told to, and then for any length", async () => {
    const w = world(backend);
    const { harness } = await w.open([BUSY, limited({ delayMs: 3_600_000 }), "Done"]);
    await harness.accept({ kind: "prompt", ...GO });
    expect(unwrap(await harness.drive({ operationId: "run" })).reason).toBe("retry");
    const run = harness.drive({ operationId: "run", waitForRetry: true });
    await elapse(w, 1000);
    await elapse(w, 3_600_000);
    expect(unwrap(await run).kind).toBe("completed");
  });

  test("each turn has its own attempts", async () => {
    const { harness } = await world(backend).open([BUSY, calls("look"), BUSY, "Done"], {
      tools: [tool("look", () => "Seen")],
      retry: { ...NO_BACKOFF, maxAttempts: 2 },
    });
    expect(unwrap(await harness.prompt(GO)).kind).toBe("completed");
  });

  test("a retry after a restart repeats what was captured, with live headers", async () => {
    const w = world(backend);
    const first = await w.open([BUSY], { thinkingLevel: "high", streamOptions: { temperature: 0.1 } });
    void first.harness.prompt(GO);
    await nextEvent(first.harness, "retry_scheduled");
    const headers = { "x-team": "new" };
    const { harness, models } = await w.open(["Done"], { streamOptions: { temperature: 0.9, headers } });
    const run = harness.resume();
    await elapse(w, 1000);
    await run;
    expect(models.requests[0]).toMatchObject({
      thinkingLevel: "high",
      options: { temperature: 0.1, headers },
    });
  });

  test("a crash in mid-stream keeps the text, spends an attempt, and runs no call", async () => {
    const w = world(backend);
    let runs = 0;
    const options = { tools: [tool("pay", () => runs++)], retry: { ...NO_BACKOFF, maxAttempts: 2 } };
    for (const text of ["First", "Second"]) {
      const { harness } = await w.open([{ text, ...calls("pay"), hang: true }], options);
      void harness.prompt(GO);
      await nextEvent(harness, "message_update", ({ frame }) => frame.type === "toolcall_delta");
      await elapse(w, 40);
      await eventually(() => expect(w.commits.at(-1)[0].type).toBe("append"));
    }
    const { harness, models } = await w.open([], options);

    expect(unwrap(await harness.resume()).error.code).toBe("retries_exhausted");
    expect(await history(harness)).toEqual(["user: Go", "assistant: First", "assistant: Second"]);
    expect([runs, models.requests]).toEqual([0, []]);
    await expectUsable(w);
  });

  test("a failure that is not transient ends the run at once, and continue tries again", async () => {
    const { harness, models } = await world(backend).open([{ error: { message: "Bad key" } }, "Done"]);
    expect(unwrap(await harness.prompt(GO)).error).toEqual({ code: "provider_error", message: "Bad key" });
    expect(unwrap(await harness.continue()).kind).toBe("completed");
    expect(lines(models.requests[1].messages)).toEqual(["user: Go"]);
  });

  const withMessage = (fields) => async (request, onFrame) => {
    const { message } = await scriptedModels(["Half"]).stream(request, onFrame);
    return { message: { ...message, ...fields } };
  };
  test.each([
    ["throws", () => JSON.parse("{"), "provider_error"],
    ["returns nothing", async () => undefined, "provider_error"],
    ["returns a malformed message", withMessage({ content: [{ type: "video" }] }), "provider_error"],
    ["returns what JSON cannot hold", withMessage({ responseId: Promise.resolve("id") }), "provider_error"],
    ["aborts unasked", withMessage({ stopReason: "aborted" }), "retries_exhausted"],
    ["leaves its message pending", withMessage({ stopReason: "pending" }), "retries_exhausted"],
  ])("a port that %s fails only its run", async (_, stream, code) => {
    const w = world(backend);
    const { harness } = await w.open({ ...scriptedModels([]), stream }, { retry: NO_BACKOFF });
    expect(unwrap(await harness.prompt(GO)).error.code).toBe(code);
    await expectUsable(w);
  });
});
