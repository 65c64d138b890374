// Checks what a tool passes to `sleep` and `waitFor`, and what a signal brings it.
import { checkTime } from "@keelson/core/internal";
import { checkOptions, InvalidInput, type JsonValue, ok } from "@keelson/session";
import { type CompiledSchema, compileSchema, type Parsed, parseOrRefuse } from "../../input/schema.ts";
import type { WaitOptions } from "../../tool.ts";

/** What ends a wait. */
export interface WaitTerms {
  readonly schema?: CompiledSchema | undefined;
  /** Only the first entry asks, so a length that a later one works out from the clock may well be negative. */
  deadline(now: number): number | undefined;
}

export function sleepTerms(time: number | Date): WaitTerms {
  return {
    deadline: (now) =>
      time instanceof Date ? checkTime(time, "The end of the sleep") : after(now, time, "A sleep's length"),
  };
}

export function signalTerms(options: WaitOptions): WaitTerms {
  const { schema, timeoutMs = Number.POSITIVE_INFINITY } = checkOptions(options, "waitFor", [
    "timeoutMs",
    "schema",
  ]);
  return {
    schema: schema === undefined ? undefined : compileSchema(schema, "The signal's schema"),
    deadline: (now) =>
      timeoutMs === Number.POSITIVE_INFINITY ? undefined : after(now, timeoutMs, "timeoutMs"),
  };
}

/** What a tool gets for a signal's value. A schema that throws has refused it. */
export async function parseSignal(
  schema: CompiledSchema | undefined,
  value: JsonValue | undefined,
): Promise<Parsed> {
  if (!schema || value === undefined) return ok(structuredClone(value));
  return parseOrRefuse(schema, value);
}

function after(now: number, ms: number, what: string): number {
  if (typeof ms !== "number" || !(ms >= 0))
    throw new InvalidInput(`${what} is ${String(ms)}. Pass a number of milliseconds from 0 up.`);
  return checkTime(now + ms, "The end of the wait");
}
