// `JSON.stringify` turns a Map into `{}` and NaN into `null`, and says nothing. These replacers never let that pass.

type Holder = Readonly<Record<string, unknown>>;

/** Throws at a value that JSON would empty. For data that is to read back as it was given. */
export function refuseLossy(this: Holder, key: string, value: unknown): unknown {
  const lost = describeLoss(value, this, key);
  if (lost) throw new TypeError(`${key === "" ? "it" : JSON.stringify(key)} is ${lost}`);
  return value;
}

/** Spells out what JSON would empty, where that has one plain reading. For data that cannot be asked for again. */
export function spellOutLossy(this: Holder, key: string, value: unknown): unknown {
  if (typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value)))
    return String(value);
  if (value instanceof Map || value instanceof Set) return [...value];
  if (value instanceof RegExp) return String(value);
  if (value instanceof Error) {
    const inner = value instanceof AggregateError && { errors: value.errors };
    return { ...value, name: value.name, message: value.message, ...inner };
  }
  return refuseLossy.call(this, key, value);
}

function describeLoss(value: unknown, holder: Holder, key: string): string | undefined {
  if (typeof value === "number") return Number.isFinite(value) ? undefined : String(value);
  if (typeof value === "symbol") return "a symbol";
  if (value === null) return holder[key] instanceof Date ? "an invalid Date" : undefined;
  if (typeof value !== "object" || Array.isArray(value)) return undefined;
  // Asked this way, an object from another realm, such as a test runner's sandbox, is plain too.
  const prototype = Object.getPrototypeOf(value);
  if (prototype === null || Object.getPrototypeOf(prototype) === null) return undefined;
  const hidesContent =
    value instanceof Map || value instanceof Set || value instanceof Error || Object.keys(value).length === 0;
  return hidesContent ? `an instance of ${value.constructor?.name || "a class"}` : undefined;
}
