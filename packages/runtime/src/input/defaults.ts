// A call that waits or is replayed is parsed again later, and a random or timed default would then come out
// differently. So its defaults are written into its arguments once. A Standard Schema does not say which values are
// defaults: they are the fields that its output has and its input lacked.
import { isDeepStrictEqual } from "node:util";
import { isJsonObject, type JsonObject, type JsonValue } from "@keelson/session";
import { AS_GIVEN, showArguments, signatureOf } from "./parsed-arguments.ts";
import type { CompiledSchema } from "./schema.ts";

type Path = readonly (string | number)[];

/** Arguments with their defaults filled in, and what a schema makes of them. */
export interface Filled {
  readonly args: JsonObject;
  readonly value: unknown;
  /** It is null if the schema gives another value each time. */
  readonly signature: string | null;
  /** `value` as JSON, if it is the same each time and JSON can show all of it. */
  readonly shown?: JsonObject;
}

/** The arguments as they are, if their schema gave them back unchanged as `value`. */
export function asGiven(args: JsonObject, value: unknown): Filled | undefined {
  return isDeepStrictEqual(value, args) ? { args, value, signature: AS_GIVEN, shown: args } : undefined;
}

/** @param value What `schema` made of `args`, which is something else. */
export async function fillDefaults(
  schema: CompiledSchema,
  args: JsonObject,
  value: unknown,
): Promise<Filled> {
  /** The result, if parsing `input` again gives `expected` again. */
  const settle = async (input: JsonObject, expected: unknown): Promise<Filled | undefined> => {
    const signature = signatureOf(expected, input);
    const again = await schema.parse(input);
    if (!again.ok || signatureOf(again.value, input) !== signature) return undefined;
    const { json, whole } = showArguments(expected);
    return { args: input, value: expected, signature, shown: whole ? json : undefined };
  };
  const output = showArguments(value).json;
  const fromOutput = await settle(
    fill(args, output, (_, found) => found),
    value,
  );
  if (fromOutput) return fromOutput;

  // A transform changes a default on its way out, so the value to fill in is the one that the schema declares.
  const declared = fill(args, output, (path) => declaredDefault(schema.emit(), path));
  const parsed = await schema.parse(declared);
  const fromSchema = parsed.ok && (await settle(declared, parsed.value));
  return fromSchema || (await settle(args, value)) || { args, value, signature: null };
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
  if (!isJsonObject(input) || !isJsonObject(output)) return input;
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
    const found = new Set(nodes.filter(isJsonObject));
    for (const { $ref, anyOf, oneOf, allOf } of found) {
      const target = $ref === "#" ? root : field(root.$defs, String($ref).replace("#/$defs/", ""));
      for (const node of [target, anyOf, oneOf, allOf].flat()) if (isJsonObject(node)) found.add(node);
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
