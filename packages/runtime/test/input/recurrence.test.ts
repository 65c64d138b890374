import { checkRecurrence, nextSlot } from "@keelson/runtime";
import { expect, test } from "vitest";
import { refusalOf } from "../config/support.ts";

const EXAMPLE = 'Give a minute, an hour, a day, a month and a weekday, as in "0 9 * * MON-FRI".';
const DAILY = "0 9 * * *";
const unknownZone = (zone) =>
  `The time zone "${zone}" is not known. Pass an IANA name, such as "Europe/Paris".`;
const strayMark = (cron) =>
  `cron "${cron}" has a ? that is not a day or a weekday. A sixth field is the second, in front, and not a year. ${EXAMPLE}`;

test.each([
  ["cron must be a non-empty string.", ""],
  [`cron is longer than 1,000 characters. ${EXAMPLE}`, DAILY.padEnd(1001)],
  [`cron "09:00" is not cron text. ${EXAMPLE} For one time, send with notBefore.`, "09:00"],
  ["timezone must be a non-empty string.", DAILY, ""],
  [unknownZone("Mars/Olympus"), DAILY, "Mars/Olympus"],
  [unknownZone("+01:00"), DAILY, "+01:00"],
  [unknownZone("x".repeat(100)), DAILY, "x".repeat(101)],
  [strayMark("0 9 * * ? *"), "0 9 * * ? *"],
  [strayMark("? 9 * * *"), "? 9 * * *"],
  ['cron "0 9 30 2 *" names no time to come. Check its day and its month.', "0 9 30 2 *"],
])("a recurrence is refused: %s", async (message, ...args) => {
  expect(await refusalOf(() => nextSlot(checkRecurrence(...args), 0))).toBe(`InvalidInput: ${message}`);
});

test("text that cannot be read is refused with the reason, less the library's own name", async () => {
  expect(await refusalOf(() => nextSlot({ cron: "61 9 * * *", timezone: "UTC" }, 0))).toBe(
    `InvalidInput: cron "61 9 * * *" cannot be read: "Invalid value for minute: 61". ${EXAMPLE}`,
  );
});

test.each([
  [" 0  9\t* * * ", DAILY],
  [DAILY.padEnd(1000), DAILY],
  ["0 9 ? * MON", "0 9 ? * MON"],
  ["0 9 1 * ?", "0 9 1 * ?"],
])("cron text gets plain spacing, and the zone UTC: case %#", (text, cron) => {
  expect(checkRecurrence(text)).toEqual({ cron, timezone: "UTC" });
});

// In 2027, Paris goes from 02:00 to 03:00 on 28 March, and from 03:00 to 02:00 on 31 October. Both are at 01:00 UTC.
test.each([
  [DAILY, "UTC", "01-01T09:00", ["01-02T09:00"]],
  [DAILY, "Asia/Kolkata", "01-01T00:00", ["01-01T03:30"]],
  [DAILY, "america/st_johns", "01-01T00:00", ["01-01T12:30"]],
  ["5/20 9 * * *", "UTC", "01-01T00:00", ["01-01T09:05", "01-01T09:25"]],
  ["30 2 * * *", "Europe/Paris", "03-27T12:00", ["03-28T01:00", "03-29T00:30"]],
  ["30 2 * * *", "Europe/Paris", "10-30T12:00", ["10-31T00:30", "11-01T01:30"]],
  ["30 2 * * *", "Europe/Paris", "10-31T01:10", ["11-01T01:30"]],
  ["30 1,2 * * *", "Europe/Paris", "10-30T12:00", ["10-30T23:30", "10-31T00:30", "11-01T00:30"]],
  ...["@hourly", "0 * * * *", "0 */1 * * *", "0 0-23 * * *", "0 0 * * * *"].map((cron) => [
    cron,
    "Europe/Paris",
    "10-30T23:30",
    ["10-31T00:00", "10-31T01:00", "10-31T02:00"],
  ]),
])("%s in %s has these slots after %s UTC: %j", (cron, timezone, start, slots) => {
  const instants = [start, ...slots].map((time) => Date.parse(`2027-${time}Z`));
  expect(instants.slice(0, -1).map((after) => nextSlot({ cron, timezone }, after))).toEqual(
    instants.slice(1),
  );
});
