import { InvalidInput, toJson } from "@keelson/session";

/** Text that may be left out. */
export function optionalText(text: string | undefined, what: string): string | undefined {
  if (text !== undefined && typeof text !== "string") throw new InvalidInput(`${what} must be a string.`);
  return text && toJson(text, what);
}
