// Values that a person types or pipes in: text, JSON and times.
import { isUtf8 } from "node:buffer";
import { buffer } from "node:stream/consumers";
import { InvalidArgumentError } from "commander";
import { errorMessage, type JsonObject, type JsonValue } from "keelson";
import { CommandError } from "./errors.ts";
import { describeTime } from "./view/describe.ts";

const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 } as const;
const TIME = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)?(Z|[+-]\d\d:\d\d)?$/;

/** All of standard input, as text. */
export async function readInput(what: string): Promise<string> {
  const bytes = await buffer(process.stdin);
  if (!isUtf8(bytes) || bytes.includes(0))
    throw new CommandError(`${what} is not UTF-8 text. Save it as UTF-8.`);
  return new TextDecoder().decode(bytes).replace(/\r\n?/g, "\n").trimEnd();
}

/** An argument, or for `-` standard input. */
export async function readText(argument: string, what: string): Promise<string> {
  return argument === "-" ? readInput(what) : argument;
}

/** @throws CommandError if the text is not JSON, or has a number that would not be stored as it was written. */
export function parseJson(text: string, what: string): JsonValue {
  let value: JsonValue;
  let isRounded = false;
  try {
    value = JSON.parse(text, (_key, each) => {
      isRounded ||= typeof each === "number" && Math.abs(each) > Number.MAX_SAFE_INTEGER;
      return each;
    });
  } catch (error) {
    throw new CommandError(
      `${what} is not JSON (${errorMessage(error)}). Keys and text need double quotes, as in {"note":"paid"}.`,
    );
  }
  if (isRounded)
    throw new CommandError(`${what} has a number too large to keep all its digits. Put it in double quotes.`);
  return value;
}

/** As `parseJson`, for the arguments of a call. */
export function parseArguments(text: string): JsonObject {
  const args = parseJson(text, "The edit");
  if (typeof args === "object" && args !== null && !Array.isArray(args)) return args as JsonObject;
  throw new CommandError("The edit is not a JSON object. Give all the arguments that the tool is to get.");
}

/** A parser for an option that takes a length of time, such as `90s` or `1h30m`. It gives milliseconds. */
export function duration(text: string): number {
  if (!/^(?:\d+[smhd])+$/.test(text))
    throw new InvalidArgumentError("Give whole numbers with the units s, m, h or d, as in 3d or 1h30m.");
  const totalMs = [...text.matchAll(/(\d+)(.)/g)].reduce(
    (ms, [, number, unit]) => ms + Number(number) * UNIT_MS[unit as keyof typeof UNIT_MS],
    0,
  );
  if (totalMs > 365_000 * UNIT_MS.d) throw new InvalidArgumentError("Give less than a thousand years.");
  return totalMs;
}

/** A parser for an option that takes a date and a time, local unless it has an offset. It gives milliseconds. */
export function instant(text: string): number {
  const [, date, time, seconds = "", offset = ""] = TIME.exec(text) ?? [];
  const unixMs = Date.parse(`${date}T${time}${seconds}${offset}`);
  if (Number.isNaN(unixMs))
    throw new InvalidArgumentError("Give a date and a time, as in 2030-01-31T09:00 or 2030-01-31T09:00Z.");
  // `Date` moves 30 February, and an hour that daylight saving skips, to another time without a word.
  const clock = offset ? new Date(`${date}T${time}Z`).toISOString().replace("T", " ") : describeTime(unixMs);
  if (!clock.startsWith(`${date} ${time}`))
    throw new InvalidArgumentError("There is no such time. Check the day of the month, and daylight saving.");
  return unixMs;
}

/** A parser for an option that takes how long ago, a local day's start, or an `instant`. It gives milliseconds. */
export function pastTime(text: string): number {
  if (/^\d+[smhd]/.test(text)) return Date.now() - duration(text);
  if (/^\d{4}-\d\d-\d\d/.test(text)) return instant(text.length === 10 ? `${text}T00:00` : text);
  throw new InvalidArgumentError(
    "Give how long ago, as in 1d or 90m, or a date, as in 2030-01-31 or 2030-01-31T09:00Z.",
  );
}
