import { expect, onTestFinished, test, vi } from "vitest";
import { commandFor } from "../src/chat/read-line.ts";
import { duration, instant, parseArguments, parseJson } from "../src/input.ts";

test("a length of time needs its units", () => {
  expect(["90s", "1h30m", "3d"].map(duration)).toEqual([90_000, 5_400_000, 259_200_000]);
  for (const text of ["3", "1.5h", "-1d", "3 days", "5ms", ""]) expect(() => duration(text)).toThrow(/units/);
  expect(() => duration("99999999999d")).toThrow(/thousand years/);
});

test("a time is local unless it has an offset, and one that does not exist is refused", () => {
  vi.stubEnv("TZ", "Europe/Paris");
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const text of ["2030-01-31 10:00", "2030-01-31T09:00:00.000Z", "2030-01-30T23:30-09:30"])
    expect(instant(text)).toBe(Date.UTC(2030, 0, 31, 9));
  for (const text of ["01/02/2030", "2030-01-31", "2030-13-01T09:00", "1900000000"])
    expect(() => instant(text)).toThrow(/as in 2030-01-31T09:00/);
  for (const text of ["2030-02-30T09:00Z", "2030-03-31T02:30"])
    expect(() => instant(text)).toThrow(/no such time/);
});

test("JSON is refused if it would not be stored as it was written", () => {
  expect(() => parseJson("{cents: 5}", "It")).toThrow(/^It is not JSON/);
  expect(() => parseJson('{"id":[12345678901234567890]}', "It")).toThrow(/too large/);
  for (const text of ["[]", "null", "7"]) expect(() => parseArguments(text)).toThrow(/not a JSON object/);
});

test.each([
  ["easy does it", "approval", { kind: "send" }],
  ["not now", "approval", { kind: "send" }],
  ['edit {"a":1}', "approval", { kind: "approve", args: { a: 1 } }],
  ["y", "external", { kind: "resolve", result: "y" }],
  ["/say y", "approval", { kind: "send", message: "y" }],
  ['/signal "paid 7" {"a": 1}', "external", { kind: "signal", name: "paid 7", value: { a: 1 } }],
])("in a chat, %s is read rightly beside an %s call", (line, kind, command) => {
  expect(commandFor(line, { kind, invocationId: "call", toolName: "tool", args: {} })).toMatchObject(command);
});
