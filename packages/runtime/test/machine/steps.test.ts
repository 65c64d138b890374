// What a tool gets from `call.step`, `call.sleep` and `call.waitFor` when something is wrong.

import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { calls, gate, tool, world } from "./support.ts";

const MINUTE = 60_000;
const KEPT = "starts with keelson.wait/, which is kept for waits. Choose another.";
const FROM_ZERO = "Pass a number of milliseconds from 0 up.";
const IN_STEP = "A step cannot wait, because it must finish before its tool stops. Wait between steps.";

async function running(execute, replay = "safe") {
  const w = world();
  const tools = [tool("t", (_, call) => execute(call), { replay })];
  const { harness } = await w.open([calls("t"), "Done"], { tools });
  unwrap(await harness.prompt("Go"));
  const wake = async () => {
    await w.clock.advance(10 * MINUTE);
    unwrap(await harness.resume());
  };
  return { harness, wake };
}

const nap = (call) => call.sleep("nap", 10 * MINUTE);

/** What the tool catches from this use of its call, as "name: message". */
async function refusal(use, replay) {
  const caught = [];
  await running((call) => use(call).catch((error) => caught.push(String(error))), replay);
  return caught[0];
}

describe("a tool can catch the refusal of", () => {
  test.each([
    ["a step with no name", (call) => call.step("", () => 1), "A step's name must be a non-empty string."],
    ["a step with a wait's name", (call) => call.step("keelson.wait/a", () => 1), `A step's name ${KEPT}`],
    ["a memo with a wait's name", (call) => call.setMemo("keelson.wait/a", 1), `A memo's name ${KEPT}`],
    ["a wait with no name", (call) => call.waitFor(""), "A wait's name must be a non-empty string."],
    ["a negative sleep", (call) => call.sleep("a", -1), `A sleep's length is -1. ${FROM_ZERO}`],
    ["a sleep given as text", (call) => call.sleep("a", "5"), `A sleep's length is 5. ${FROM_ZERO}`],
    [
      "a timeout of NaN",
      (call) => call.waitFor("a", { timeoutMs: Number.NaN }),
      `timeoutMs is NaN. ${FROM_ZERO}`,
    ],
    [
      "a misspelt option",
      (call) => call.waitFor("a", { timeout: 1 }),
      '"timeout" is not an option of waitFor. Use: timeoutMs, schema.',
    ],
    ["a wait within a step", (call) => call.step("a", () => nap(call)), IN_STEP],
  ])("%s", async (_, use, message) => {
    expect(await refusal(use)).toBe(`InvalidInput: ${message}`);
  });

  test.each([
    ["The end of the sleep", (call) => call.sleep("a", new Date(Number.NaN))],
    ["The end of the wait", (call) => call.sleep("a", Number.MAX_VALUE)],
    ["The signal's schema", (call) => call.waitFor("a", { schema: 7 })],
    ["Step a did run. Its result", (call) => call.step("a", () => ({ size: new WeakMap() }))],
  ])("a value that is of no use, which starts with: %s", async (start, use) => {
    expect(await refusal(use)).toContain(`InvalidInput: ${start}`);
  });

  test("a wait, if it cannot be replayed", async () => {
    expect(await refusal(nap, "never")).toBe(
      'InvalidInput: t cannot wait, because a tool that waits is run again from the top. Give it replay: "safe", and put its effects in steps.',
    );
  });

  test("a signal that it took under a schema which has since changed", async () => {
    let schema = z.number();
    const caught = [];
    const { harness, wake } = await running(async (call) => {
      await call.waitFor("paid", { schema }).catch((error) => caught.push(error));
      await nap(call);
    });
    unwrap(await harness.signal("paid", 7));
    await harness.resume();
    expect(caught).toEqual([]);
    schema = z.boolean();
    await wake();
    expect(caught[0].message).toMatch(
      /^Signal "paid" was taken under another schema, and does not fit this one\. .*boolean/s,
    );
  });
});

describe("a step that failed before a wait", () => {
  const simple = { code: "EIO", status: 503, retryable: false };

  test.each([
    [
      "an error's simple fields",
      Object.assign(new TypeError("Broke"), simple, { body: {}, ratio: Number.NaN, none: null }),
      { name: "TypeError", message: "Broke", ...simple },
    ],
    [
      "the start of a long message",
      new Error("x".repeat(8001)),
      { name: "Error", message: "x".repeat(8000) },
    ],
    ["a string as the message", "Broke", { name: "Error", message: "Broke" }],
    ["an object's fields", { status: 404 }, { name: "Error", message: '{"status":404}', status: 404 }],
  ])("fails again without running, with %s", async (_, thrown, fields) => {
    const caught = [];
    let runs = 0;
    const work = () => {
      runs++;
      throw thrown;
    };
    const { wake } = await running(async (call) => {
      await call.step("a", work).catch((error) => void caught.push(error));
      await nap(call);
    });
    await wake();
    expect(caught[0]).toBe(thrown);
    expect(caught[1]).toBeInstanceOf(Error);
    expect([runs, { ...caught[1] }]).toEqual([1, fields]);
  });

  test("and was tried again goes through the same failures to the same result", async () => {
    const seen = [];
    let runs = 0;
    const work = () => (++runs < 3 ? Promise.reject(new Error(`Try ${runs}`)) : "Worked");
    const { wake } = await running(async (call) => {
      for (let tries = 0; tries < 4; tries++)
        seen.push(await call.step("a", work).catch(({ message }) => message));
      await nap(call);
    });
    await wake();
    const entry = ["Try 1", "Try 2", "Worked", "Worked"];
    expect([runs, seen]).toEqual([3, [...entry, ...entry]]);
  });
});

test("a call that has ended stores no memo and no usage", async () => {
  const given = gate();
  await running(given.resolve);
  const call = await given;
  for (const late of [call.setMemo("a", 1), call.recordUsage({ input: 1 })])
    await expect(late).rejects.toMatchObject({ name: "InvocationEnded" });
});
