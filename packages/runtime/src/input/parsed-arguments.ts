// A schema can turn arguments into anything. These say what it made of them, to show that and to compare it later.
import { isDeepStrictEqual } from "node:util";
import { isJsonObject, type JsonObject, type JsonValue, spellOutLossy } from "@keelson/session";
import { fingerprint } from "./fingerprint.ts";

/** The signature of arguments that their schema leaves as they are. */
export const AS_GIVEN = "";

/** What a schema gave, as a JSON object. `whole` is false if a part of it can only be named. */
export function showArguments(value: unknown): { readonly json: JsonObject; readonly whole: boolean } {
  let whole = true;
  function show(this: Record<string, unknown>, key: string, part: unknown): unknown {
    if (!isOpaque(part)) return spellOutLossy.call(this, key, part);
    whole = false;
    return `[${Object(part).constructor?.name}]`;
  }
  try {
    const json: JsonValue = JSON.parse(JSON.stringify(value, show));
    return { json: isJsonObject(json) ? json : { value: json }, whole };
  } catch {
    return { json: {}, whole: false };
  }
}

/** Equal for two results of parsing `args` if JSON shows no difference between them. It holds none of their data. */
export function signatureOf(value: unknown, args: JsonObject): string {
  const json = isDeepStrictEqual(value, args) ? args : showArguments(value).json;
  return isDeepStrictEqual(json, args) ? AS_GIVEN : fingerprint(json);
}

/** An instance with no `toJSON` may keep what matters in private fields. */
function isOpaque(part: unknown): boolean {
  if (typeof part !== "object" || part === null) return typeof part === "function";
  const isPlain = [null, Object.prototype].includes(Object.getPrototypeOf(part));
  return !isPlain && ![Array, Map, Set, RegExp].some((type) => part instanceof type);
}
