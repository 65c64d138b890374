// The model gets a thrown error's message and its cause's code. Operators get the causes' text, without credentials.

import { messageText } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, gate, tool, world } from "../support.ts";

const caused = (cause, message = "Failed") => new Error(message, { cause });
const coded = (code, message = "", cause = undefined) => Object.assign(caused(cause, message), { code });

async function storedResult(harness) {
  const entry = (await harness.findEntries()).find(({ message }) => message?.role === "toolResult");
  expect(entry.message.isError).toBe(true);
  return { text: messageText(entry.message), causes: entry.causes };
}

async function resultOf(thrown) {
  const tools = [tool("t", () => Promise.reject(thrown))];
  const { harness } = await world().open([calls("t"), "Done"], { tools });
  await harness.prompt("Go");
  return storedResult(harness);
}

describe("the model", () => {
  test.each([
    ["an error with no message", new Error(""), "The tool failed."],
    ["a string", "Broke", "Broke"],
    ["an object, whose cause is no error's", { cause: "Why" }, '{"cause":"Why"}'],
    ["an error whose cause is null", caused(null), "Failed"],
    [
      "an error whose cause cannot be read",
      caused({
        get message() {
          throw new Error("No");
        },
      }),
      "Failed",
    ],
  ])("is told of %s, which has no causes", async (_, thrown, text) => {
    expect(await resultOf(thrown)).toEqual({ text, causes: undefined });
  });

  test.each(["EIO", "UND_ERR_SOCKET", "E".repeat(48)])("is told the code %s", async (code) => {
    expect(await resultOf(caused(coded(code)))).toEqual({ text: `Failed (${code})`, causes: [code] });
  });

  test.each(["NO", "E".repeat(49), "_EIO", "sk-KEY", "KEY1", "KEYs", 404, [["EIO"]]])(
    "is not told the code %j",
    async (code) =>
      expect(await resultOf(caused(coded(code)))).toEqual({ text: "Failed", causes: undefined }),
  );

  test("is told the innermost code, and not twice", async () => {
    const chain = coded("OUTER", "a", coded("INNER", "b", new Error("c")));
    expect(await resultOf(caused(chain))).toEqual({ text: "Failed (INNER)", causes: ["a", "b", "c"] });
    expect((await resultOf(caused(chain, "Got INNER"))).text).toBe("Got INNER");
  });

  test.each([
    ["the reason itself", (reason) => reason, ""],
    ["an error of its own", (reason) => caused(reason, "Aborted"), " Aborted"],
  ])("is told once why the signal fired, if the tool throws %s", async (_, thrown, rest) => {
    const started = gate();
    const execute = (_, { signal }) =>
      new Promise((_, reject) => {
        signal.addEventListener("abort", () => reject(thrown(signal.reason)));
        started.resolve();
      });
    const w = world();
    const { harness } = await w.open([calls("t"), "Done"], {
      tools: [tool("t", execute, { timeoutMs: 50 })],
    });
    const run = harness.prompt("Go");
    await started;
    await w.clock.advance(50);
    await run;
    expect(await storedResult(harness)).toEqual({
      text: `Tool t timed out after 50 ms.${rest}`,
      causes: undefined,
    });
  });
});

describe("the stored causes", () => {
  const digits = [..."0123456789"];

  test("are the first eight, outermost first", async () => {
    const chain = digits.reduceRight((cause, digit) => caused(cause, digit), undefined);
    expect((await resultOf(caused(chain))).causes).toEqual(digits.slice(0, 8));
    expect((await resultOf(new AggregateError(digits, "Failed"))).causes).toEqual(digits.slice(0, 8));
  });

  test("hold each error of an aggregate, and each error of a cycle once", async () => {
    const first = new Error("first");
    first.cause = new AggregateError([first, new Error("second")], "", { cause: "third" });
    expect((await resultOf(caused(first.cause))).causes).toEqual(["first", "second", "third"]);
  });

  test("hold only the message of what is no error", async () => {
    const causes = [{ message: "Refused", headers: "secret" }, { headers: "secret" }, { message: 7 }];
    expect((await resultOf(new AggregateError(causes, "Failed"))).causes).toEqual(["Refused"]);
  });

  test.each([
    ["postgres://ann:p@ss@db:5432 is down", "postgres://[redacted]@db:5432 is down"],
    ["POST https://hooks.test/T0/B0 failed", "POST https://hooks.test/[redacted] failed"],
    [
      '"https://a.test?q=1" and <https://a.test#b>',
      '"https://a.test?[redacted]" and <https://a.test#[redacted]>',
    ],
    ["https://a.test is down, see /var/log", "https://a.test is down, see /var/log"],
    ['Headers.append: "abc\ndef" is invalid', "Headers.append: [redacted]"],
    ["sent Bearer abc.def and basic   YWJj too", "sent Bearer [redacted] and basic [redacted] too"],
    ["a pallbearer fell", "a pallbearer fell"],
    ["API_KEY=abc pwd : def left", "API_KEY=[redacted] pwd : [redacted] left"],
    [`{"token": "a b", 'secret':'c d'} left`, `{"token": [redacted], 'secret':[redacted]} left`],
    [String.raw`{\"password\":\"abc\"} left`, String.raw`{\"password\":[redacted] left`],
    ["the key is missing", "the key is missing"],
    ["\n one\r\n\ttwo\u0000three ", "one two three"],
  ])("have %j as %j", async (cause, stored) => {
    expect((await resultOf(caused(cause))).causes).toEqual([stored]);
  });

  test("are cut to 500 characters after credentials are taken out, and are well formed", async () => {
    const long = [`${"a".repeat(499)}😀`, `db://${"b".repeat(3000)}@host`];
    expect((await resultOf(new AggregateError(long, "Failed"))).causes).toEqual([
      `${"a".repeat(499)}\ufffd`,
      "db://[redacted]@host",
    ]);
  });
});
