import { errorMessage } from "../errors.ts";

const SHOWN_CHARACTERS = 300;

class ConformanceFailure extends Error {
  override readonly name = "ConformanceFailure";
}

/** Fails at the first place where the two differ. The order of an object's fields does not count. */
export function same(actual: unknown, expected: unknown, what: string): void {
  if (Object.is(actual, expected)) return;
  if (!isObject(actual) || !isObject(expected) || !sameKeys(actual, expected)) {
    throw new ConformanceFailure(`${what}: expected ${show(expected)}, got ${show(actual)}`);
  }
  for (const key of Object.keys(expected)) same(actual[key], expected[key], `${what}.${key}`);
}

/** Fails unless `call` rejects with an error that has one of these names. */
export async function refuses(call: Promise<unknown>, ...names: string[]): Promise<void> {
  let outcome = "it succeeded";
  try {
    await call;
  } catch (error) {
    if (error instanceof Error && names.includes(error.name)) return;
    outcome = `got ${error instanceof Error ? error.name : typeof error}: ${errorMessage(error)}`;
  }
  throw new ConformanceFailure(`Expected ${names.join(" or ")}, but ${outcome}`);
}

/** A short form of `data` for a failure's message. */
export function show(data: unknown): string {
  const text = JSON.stringify(data) ?? "undefined";
  return text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text;
}

function isObject(data: unknown): data is Record<string, unknown> {
  return typeof data === "object" && data !== null;
}

function sameKeys(a: object, b: object): boolean {
  const keys = Object.keys(a);
  return (
    Array.isArray(a) === Array.isArray(b) &&
    keys.length === Object.keys(b).length &&
    keys.every((key) => Object.hasOwn(b, key))
  );
}
