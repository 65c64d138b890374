import { errorMessage } from "keelson/core";

/** What a person typed, as a value. @throws Error with a sentence for that person. */
export function parseTyped(text: string): unknown {
  try {
    return JSON.parse(text, refuseRounded);
  } catch (cause) {
    if (cause instanceof RangeError) throw cause;
    throw new Error(`That is not JSON: ${errorMessage(cause)}. Correct it and try again.`, { cause });
  }
}

function refuseRounded(_key: string, value: unknown): unknown {
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER)
    throw new RangeError("A number is too large to keep all its digits. Put it in double quotes.");
  return value;
}
