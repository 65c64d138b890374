// Models often put a value in quotes: "2" for 2, or the JSON text of an array for the array. That is the one slip that
// is read, because the text says exactly what was meant. Text is read only where its schema refuses it, only if no
// digit or field of it is lost, and only if the whole value then has a single reading that the schema takes.
import { isDeepStrictEqual } from "node:util";
import { isJsonObject, type JsonObject, type JsonValue, toJson } from "@keelson/session";
import { fieldsOf, type LinkedSchema, listOf } from "./json-schema.ts";

const NONE = Symbol("no reading");
const SEVERAL = Symbol("several readings");
type Reading = JsonValue | typeof NONE | typeof SEVERAL;

/** In JSON text: a string, with its colon if it is a key, or a number. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|(\d[\d.eE+-]*)/g;

/** What a value must have meant, if its schema refuses it and it has exactly one reading. */
export function readSlips(schema: LinkedSchema, given: JsonValue): JsonValue | undefined {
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
    if (typeof value === "string") return read(node, unquote(value));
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

  const reading = read(schema.root, given);
  return typeof reading === "symbol" || reading === given ? undefined : toJson(reading, "The value");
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

/** The value that a text spells, if it is whole JSON of something other than text, and all of it survives parsing. */
function unquote(text: string): Reading {
  // Python's spelling, which some chat templates teach.
  if (text === "True" || text === "False") return text === "True";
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
