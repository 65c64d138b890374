// A call that waits or is replayed is parsed again later, and a random or timed default would then come out
// differently. So its defaults are written into its arguments once. A Standard Schema does not say which values are
// defaults: they are the fields that its output has and its input lacked.
import { isDeepStrictEqual } from "node:util";
import { type JsonObject, type JsonValue, spellOutJson } from "@keelson/session";
import type { CompiledSchema } from "./schema.ts";

type Path = readonly (string | number)[];

/** Arguments with their defaults filled in, and what a schema makes of them. */
export interface Filled {
  readonly args: JsonObject;
  readonly value: unknown;
  /** `value` as JSON. It is undefined if JSON cannot show it, or if the schema gives another each time. */
  readonly shown: JsonObject | undefined;
}

/** @param value What `schema` made of `args`. */
export async function fillDefaults(
  schema: CompiledSchema,
  args: JsonObject,
  value: unknown,
): Promise<Filled> {
  if (isDeepStrictEqual(value, args)) return { args, value, shown: args };
  const shown = showArguments(value);
  const givesAgain = async (input: JsonObject, expected: JsonObject | undefined) => {
    const again = await schema.parse(input);
    return expected !== undefined && again.ok && isDeepStrictEqual(showArguments(again.value), expected);
  };
  const fromOutput = fill(args, shown, (_, found) => found);
  if (await givesAgain(fromOutput, shown)) return { args: fromOutput, value, shown };

  // A transform changes a default on its way out, so the value to fill in is the one that the schema declares.
  const fromSchema = fill(args, shown, (path) => declaredDefault(schema.emit(), path));
  const parsed = await schema.parse(fromSchema);
  const declared = parsed.ok ? showArguments(parsed.value) : undefined;
  if (parsed.ok && (await givesAgain(fromSchema, declared)))
    return { args: fromSchema, value: parsed.value, shown: declared };
  return { args, value, shown: (await givesAgain(args, shown)) ? shown : undefined };
}

/** What a schema gave, as a JSON object, if JSON can show all of it. */
export function showArguments(value: unknown): JsonObject | undefined {
  try {
    const json = spellOutJson(value, "The arguments");
    return isObject(json) ? json : { value: json };
  } catch {
    return undefined;
  }
}

/** `input` with a value from `choose` for each field that only `output` has, at any depth. */
function fill<T extends JsonValue>(
  input: T,
  output: JsonValue | undefined,
  choose: (path: Path, found: JsonValue) => JsonValue | undefined,
  path: Path = [],
): T {
  if (Array.isArray(input) && Array.isArray(output) && input.length === output.length)
    return input.map((item, index) => fill(item, output[index], choose, [...path, index])) as JsonValue as T;
  if (!isObject(input) || !isObject(output)) return input;
  const fields = Object.entries(output).flatMap(([key, found]) => {
    const at = [...path, key];
    const value = Object.hasOwn(input, key)
      ? fill(input[key] as JsonValue, found, choose, at)
      : choose(at, found);
    return value === undefined ? [] : [[key, value]];
  });
  return { ...(input as JsonObject), ...Object.fromEntries(fields) };
}

/** The `default` that a JSON Schema gives the value at `path`, unless the branches of a union disagree. */
function declaredDefault(root: JsonObject, path: Path): JsonValue | undefined {
  const expand = (nodes: readonly unknown[]) => {
    const found = new Set(nodes.filter(isObject));
    for (const { $ref, anyOf, oneOf, allOf } of found) {
      const target = $ref === "#" ? root : field(root.$defs, String($ref).replace("#/$defs/", ""));
      for (const node of [target, anyOf, oneOf, allOf].flat()) if (isObject(node)) found.add(node);
    }
    return [...found];
  };
  let nodes = expand([root]);
  for (const key of path) {
    const below = (node: JsonObject) =>
      typeof key === "number"
        ? (field(node.prefixItems, key) ?? node.items)
        : (field(node.properties, key) ?? node.additionalProperties);
    nodes = expand(nodes.map(below));
  }
  const defaults = nodes.map((node) => node.default).filter((value) => value !== undefined);
  return defaults.every((value) => isDeepStrictEqual(value, defaults[0])) ? defaults[0] : undefined;
}

function field(holder: JsonValue | undefined, key: string | number): JsonValue | undefined {
  return (holder as JsonObject | null | undefined)?.[key];
}

function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
