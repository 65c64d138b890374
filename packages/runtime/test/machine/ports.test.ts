// Whatever a port does, its request ends in a response that can be stored, with the text that had arrived.

import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { record, settle } from "../observe/helpers.ts";
import { gate, never, world } from "./support.ts";

const MIB = 1024 * 1024;
const text = (delta) => ({ type: "text_delta", contentIndex: 0, delta });

/** A request under way, which the test streams and ends. `answer` ends it with a message that has this text. */
async function streaming(options) {
  const w = world();
  const [asked, ended] = [gate(), gate()];
  const stream = (request, onFrame) => {
    asked.resolve({ request, onFrame });
    return ended;
  };
  const { harness } = await w.open(
    { ...scriptedModels([]), stream },
    { retry: { maxAttempts: 1 }, ...options },
  );
  const outcome = harness.prompt("Go").then(unwrap);
  const { request, onFrame } = await asked;
  const answer = async (reply) => ended.resolve(await scriptedModels([reply]).stream(request, () => {}));
  const stored = async () => {
    await outcome;
    const [{ message }] = await harness.findEntries({ order: "newestFirst" });
    return [messageText(message), message.stopReason, message.errorMessage];
  };
  return { clock: w.clock, harness, request, onFrame, answer, fail: ended.reject, stored };
}

test.each([
  ["", "Streamed"],
  ["Final", "Final"],
])("a message with the text %j is stored with %j", async (final, kept) => {
  const { onFrame, answer, stored } = await streaming();
  onFrame(text("Streamed"));
  await answer(final);
  expect(await stored()).toEqual([kept, "stop", undefined]);
});

test.each([
  ["Broke", "Broke"],
  ["", "The request was interrupted."],
])("a port that throws %j has failed with %j", async (thrown, error) => {
  const { onFrame, fail, stored } = await streaming();
  onFrame(text("Half"));
  fail(new Error(thrown));
  expect(await stored()).toEqual(["Half", "error", error]);
});

test("a stream is stopped at 16 MiB, and nothing after that is kept", async () => {
  const { request, onFrame, stored } = await streaming();
  const why = "The response streamed over 16 MiB, so it was stopped. Set streamOptions.maxTokens.";
  onFrame(text("Kept"));
  onFrame(text("x".repeat(16 * MIB)));
  onFrame(text("Late"));
  expect(request.signal.reason.message).toBe(why);
  expect(await stored()).toEqual(["Kept", "error", why]);
});

test("silence counts from the last frame, and ends the request at exactly streamIdleMs", async () => {
  const { clock, request, onFrame, stored } = await streaming({ limits: { streamIdleMs: 1000 } });
  await clock.advance(999);
  onFrame(text("Half"));
  await clock.advance(999);
  expect(request.signal.aborted).toBe(false);
  await clock.advance(1);
  expect(await stored()).toEqual(["Half", "error", "The stream was silent for 1000 ms."]);
});

test("a frame that comes after the response is shown to nobody, and starts no timer", async () => {
  const { clock, harness, onFrame, answer, stored } = await streaming();
  await answer("Done");
  await stored();
  const events = record(harness);
  onFrame(text("Late"));
  await settle();
  expect([events, clock.timers]).toEqual([[], []]);
});

test("a port that never confirms a cancel holds an abort up only for the grace", async () => {
  const w = world();
  const asked = gate();
  const cancel = (request) => {
    asked.resolve(request);
    return never();
  };
  const { harness } = await w.open(
    { ...scriptedModels([{ deferred: "job" }]), cancel },
    { streamOptions: { headers: { tenant: "a" } }, limits: { abortGraceMs: 500 } },
  );
  await harness.prompt("Go");
  const aborted = harness.abort();
  const { handle, options, signal } = await asked;
  expect([handle.id, options.headers]).toEqual(["job", { tenant: "a" }]);
  await w.clock.advance(499);
  expect(signal.aborted).toBe(false);
  await w.clock.advance(1);
  unwrap(await aborted);
  expect([signal.aborted, (await harness.watch()).snapshot.lastResult.kind]).toEqual([true, "aborted"]);
});
