// Models often put a value in quotes: "2" for 2, or the JSON text of an array for the array. That is the one slip that
// is read, because the text says exactly what was meant. Text is read only where its schema refuses it, only if no
// digit or field of it is lost, and only if the whole value then has a single reading that the schema takes. Digits in a
// place that also takes text have two readings: a number in quotes, and a text with a flaw, such as an id cut short.
import { isDeepStrictEqual } from "node:util";
import { isJsonObject, type JsonObject, type JsonValue, toJson } from "@keelson/session";
import { fieldsOf, type LinkedSchema, listOf } from "./json-schema.ts";

const NONE = Symbol("no reading");
const SEVERAL = Symbol("several readings");
type Reading = JsonValue | typeof NONE | typeof SEVERAL;

/** The keys that lead to a part of a value. */
export type Path = readonly string[];

/** A thousand or more in much of the world, and nobody else would write that last zero. */
const GROUPED = /^\s*-?[1-9]\d{0,2}\.\d\d0\s*$/;
/** In JSON text: a string, with its colon if it is a key, or a number. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|(\d[\d.eE+-]*)/g;

/**
 * What a value must have meant, if its schema refuses it and it has exactly one reading.
 * @param refused Where a schema that is code has refused it. Such a schema may give a meaning of its own to text that its
 * JSON Schema refuses, so only these parts are read, and only their outermost quotes.
 */
export function readSlips(
  schema: LinkedSchema,
  given: JsonValue,
  refused?: readonly Path[],
): JsonValue | undefined {
  // The branches of a recursive union meet the same parts again and again.
  const known = new Map<JsonValue, Map<JsonValue, Reading>>();

  function read(node: JsonValue | undefined, value: Reading): Reading {
    if (node === undefined || typeof value === "symbol") return value;
    const readings = known.get(node) ?? new Map<JsonValue, Reading>();
    known.set(node, readings);
    if (!readings.has(value)) readings.set(value, readAnew(node, value));
    return readings.get(value) as Reading;
  }

  function readAnew(node: JsonValue, value: JsonValue): Reading {
    if (schema.validate(value, node).valid) return value;
    if (typeof value === "string") {
      const meant = unquote(value);
      return typeof meant === "number" && takesText(schema, node) ? SEVERAL : read(node, meant);
    }
    if (!isJsonObject(node) || typeof value !== "object" || value === null) return NONE;
    let reading = readParts(node, value);
    for (const part of [schema.target(node), ...listOf(node.allOf)]) reading = read(part, reading);
    for (const union of [node.anyOf, node.oneOf])
      if (Array.isArray(union)) reading = theOne(union.map((branch) => read(branch, reading)));
    if (node.if !== undefined && typeof reading !== "symbol")
      reading = read(schema.validate(reading, node.if).valid ? node.then : node.else, reading);
    return typeof reading === "symbol" || schema.validate(reading, node).valid ? reading : NONE;
  }

  function readParts(node: JsonObject, value: JsonObject | readonly JsonValue[]): Reading {
    const isList = Array.isArray(value);
    const parts = Object.entries(value).map(([key, part]) => {
      const nodes = isList ? [itemSchema(node, Number(key))] : fieldSchemas(node, key);
      return [
        key,
        nodes.reduce<Reading>((reading, below) => read(below, reading), part as JsonValue),
      ] as const;
    });
    const readings = parts.map(([, reading]) => reading);
    if (readings.includes(NONE)) return NONE;
    if (readings.includes(SEVERAL)) return SEVERAL;
    return (isList ? readings : Object.fromEntries(parts)) as JsonValue;
  }

  const whole = read(schema.root, given);
  if (typeof whole === "symbol") return undefined;
  const reading = refused ? readOnly(refused, given, whole) : whole;
  return isDeepStrictEqual(reading, given) ? undefined : toJson(reading, "The value");
}

/** `given`, with `reading` in these places alone. */
function readOnly(paths: readonly Path[], given: JsonValue, reading: JsonValue): JsonValue {
  if (paths.length === 0 || given === reading) return given;
  if (typeof given === "string") return unquote(given) as JsonValue;
  const below = new Map<string, Path[]>();
  for (const [key, ...rest] of paths) {
    if (key === undefined) return reading;
    if (!below.get(key)?.push(rest)) below.set(key, [rest]);
  }
  const parts = Object.entries(given as JsonObject).map(
    ([key, part]) =>
      [key, readOnly(below.get(key) ?? [], part, (reading as JsonObject)[key] ?? null)] as const,
  );
  return Array.isArray(given) ? parts.map(([, part]) => part) : Object.fromEntries(parts);
}

/** Whether a schema, or a branch of it, takes text other than a few fixed words. */
function takesText(schema: LinkedSchema, node: JsonValue): boolean {
  const reached = new Set<JsonValue | undefined>([node]);
  for (const part of reached) {
    if (!isJsonObject(part) || "enum" in part || "const" in part) continue;
    if ([part.type].flat().includes("string")) return true;
    for (const branch of [schema.target(part), part.anyOf, part.oneOf, part.allOf].flat())
      reached.add(branch);
  }
  return false;
}

function theOne(readings: readonly Reading[]): Reading {
  const [first = NONE, ...others] = readings.filter((reading) => reading !== NONE);
  return others.every((other) => isDeepStrictEqual(other, first)) ? first : SEVERAL;
}

function itemSchema(
  { prefixItems, items, additionalItems }: JsonObject,
  index: number,
): JsonValue | undefined {
  return Array.isArray(items) ? (items[index] ?? additionalItems) : (listOf(prefixItems)[index] ?? items);
}

function fieldSchemas(node: JsonObject, key: string): (JsonValue | undefined)[] {
  const { properties, patternProperties, additionalProperties } = node;
  const named = isJsonObject(properties) && Object.hasOwn(properties, key) ? [properties[key]] : [];
  const matched = fieldsOf(patternProperties).filter(([pattern]) => new RegExp(pattern, "u").test(key));
  const all = [...named, ...matched.map(([, schema]) => schema)];
  return all.length > 0 ? all : [additionalProperties];
}

/** Whether a value is text that spells another. */
export function isQuoted(value: unknown): boolean {
  return typeof value === "string" && unquote(value) !== NONE;
}

/** The value that a text spells, if it is whole JSON of something other than text, and all of it survives parsing. */
function unquote(text: string): Reading {
  // Python's spelling, which some chat templates teach.
  if (text === "True" || text === "False") return text === "True";
  if (GROUPED.test(text)) return NONE;
  let keys = 0;
  try {
    const value: JsonValue = JSON.parse(text, function (this: unknown, _key, part: unknown) {
      if (!Array.isArray(this)) keys++;
      return part;
    });
    for (const [, colon, number] of text.matchAll(TOKEN)) {
      if (number && !isExact(number)) return NONE;
      if (colon) keys--;
    }
    // The whole value was counted as a key. With any other count, a key was given twice.
    return keys === 1 && typeof value !== "string" ? value : NONE;
  } catch {
    return NONE;
  }
}

function isExact(numeral: string): boolean {
  const digits = (text: string) => /[1-9](?:\d*[1-9])?/.exec(text.replace(/\.|e.*/gi, ""))?.[0];
  const number = Number(numeral);
  return number <= Number.MAX_SAFE_INTEGER && digits(numeral) === digits(String(number));
}
