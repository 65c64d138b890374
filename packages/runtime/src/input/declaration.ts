// Providers take one shape of `parameters`: an object with `properties`, and no union or reference at its top. Some
// adapters send only its `properties` and `required`. So the model is shown that shape, with every field that a call
// can have. It may allow more than the tool's schema does, which is safe because calls are checked against that schema.
import { isDeepStrictEqual } from "node:util";
import type { ToolDeclaration } from "@keelson/core/internal";
import { InvalidInput, isJsonObject, type JsonObject, type JsonValue } from "@keelson/session";
import { fieldsOf, LinkedSchema, listOf, mapSubschemas, unusableSchema } from "./json-schema.ts";

/** The fields that an object may have. */
interface Shape {
  readonly fields: ReadonlyMap<string, JsonValue>;
  readonly required: readonly string[];
  /** What a union says and one object cannot, in words. */
  readonly notes: readonly string[];
}

const COMBINERS = ["allOf", "anyOf", "oneOf", "not", "enum", "const", "$ref"];
/** Providers compile patterns with engines that have no `\p{L}`, `\u{…}` or `(?<name>…)`. */
const ONLY_JAVASCRIPT = /\\[pPu]\{|\(\?<\w/;
/** A definition is written out more than once until the copies take this much, beyond the schema's own size. */
const SPARE_CHARS = 4000;
/** Definitions that refer to each other would nest as deep as they are many, and JSON parsers stop at about 100. */
const MAX_DEPTH = 16;

/** @throws InvalidInput if no object matches `schema`, or it refers to what it does not hold. */
export function declareTool(name: string, description: string, schema: JsonObject): ToolDeclaration {
  let whole: JsonObject;
  try {
    whole = writtenOut(schema);
  } catch (cause) {
    throw unusableSchema(`The parameters of tool ${name}`, cause);
  }
  const shape = shapeOf(whole);
  if (!shape) {
    throw new InvalidInput(
      `The parameters of tool ${name} must be an object. Make its argument a property of one.`,
    );
  }
  const { fields, required, notes } = shape;
  // Beside a union, these two would speak of other fields than they did.
  const rest = isCombined(whole)
    ? without(whole, ...COMBINERS, "additionalProperties", "unevaluatedProperties")
    : whole;
  // Gemini refuses a required field that is not listed.
  const unlisted = required.filter((field) => !fields.has(field)).map((field) => [field, {}]);
  const properties = Object.fromEntries([...fields, ...unlisted]);
  return {
    name,
    description: [description, ...notes].filter(Boolean).join("\n\n"),
    parameters: { ...rest, type: "object", properties, ...(required.length > 0 && { required }) },
  };
}

/** The schema with its references replaced by what they name. One that recurs, or would add too much, goes to `$defs`. */
function writtenOut(schema: JsonObject): JsonObject {
  const text = JSON.stringify(schema);
  const linked = text.includes('"$ref"') ? new LinkedSchema(schema) : undefined;
  const kept = new Map<JsonValue, string>();
  const seen = new Set<JsonValue>();
  const seenAtTop = new Set<JsonValue>();
  let room = text.length + SPARE_CHARS;

  /** @param depth How far within the arguments the value is that `node` speaks of. */
  const write = (node: JsonValue, within: Set<JsonValue>, depth: number): JsonValue => {
    if (!isJsonObject(node)) return node;
    const bare = linked ? without(node, "$ref", "$defs", "definitions", "$id", "$anchor") : node;
    const own = portable(
      mapSubschemas(bare, (part, keyword) =>
        write(part, within, COMBINERS.includes(keyword) ? depth : depth + 1),
      ),
    );
    const target = linked?.target(node);
    if (target === undefined) return own;
    // The forms of the arguments are merged into one object, so a copy among them adds nothing unless it branches.
    const isCopy = depth === 0 ? seenAtTop.has(target) && isCombined(target) : seen.has(target);
    if (within.has(target) || depth > MAX_DEPTH || (room < 0 && isCopy)) {
      if (!kept.has(target)) kept.set(target, `shape${kept.size + 1}`);
      return { ...own, $ref: `#/$defs/${kept.get(target)}` };
    }
    if (isCopy) room -= JSON.stringify(target).length;
    (depth === 0 ? seenAtTop : seen).add(target);
    within.add(target);
    const written = write(target, within, depth);
    within.delete(target);
    return both(written, own);
  };

  const root = linked?.root ?? schema;
  const written = write(root, new Set([root]), 0);
  const $defs: Record<string, JsonValue> = {};
  for (const [target, name] of kept) $defs[name] = write(target, new Set(kept.keys()), 1);
  return { ...(isJsonObject(written) ? written : { allOf: [written] }), ...(kept.size > 0 && { $defs }) };
}

function isCombined(node: JsonValue): boolean {
  return isJsonObject(node) && COMBINERS.some((keyword) => keyword in node);
}

/** One part of a schema, without what would make a provider refuse the whole request. */
function portable(node: JsonObject): JsonObject {
  const { type, items, pattern, patternProperties, description = "" } = node;
  // OpenAI refuses an array with no `items`.
  if ([type].flat().includes("array") && items === undefined) return portable({ ...node, items: {} });
  if (typeof pattern === "string" && ONLY_JAVASCRIPT.test(pattern))
    return portable({
      ...without(node, "pattern"),
      description: `${description} Must match ${pattern}`.trim(),
    });
  const [key] = fieldsOf(patternProperties).find(([key]) => ONLY_JAVASCRIPT.test(key)) ?? [];
  if (key === undefined) return node;
  return {
    ...without(node, "patternProperties", "additionalProperties"),
    description:
      `${description} Its fields, by the pattern of their names: ${JSON.stringify(patternProperties)}`.trim(),
  };
}

/** The objects that a schema takes, if it takes any. */
function shapeOf(node: JsonValue): Shape | undefined {
  if (!isJsonObject(node)) return node ? shapeOf({}) : undefined;
  const { type = node.items === undefined ? "object" : "array" } = node;
  if (![type].flat().includes("object") || isDeepStrictEqual(node.not, {})) return undefined;
  const required = listOf(node.required).map(String);
  const unions = [node.anyOf, node.oneOf, valuesOf(node)?.map(exactly)].filter(Array.isArray);
  const hasOthers = fieldsOf(node.properties).length > 0 || "allOf" in node;
  const parts = [
    { fields: new Map(fieldsOf(node.properties)), required, notes: [] },
    ...listOf(node.allOf).map(shapeOf),
    ...unions.map((branches) => shapeOfUnion(branches, hasOthers)),
  ];
  if (!parts.every((part) => part !== undefined)) return undefined;
  const fields = mergeFields(parts, (schemas) => schemas.reduce(both));
  const conditional = [node.then, node.else].flatMap((part) => (part && shapeOf(part)) || []);
  for (const [name, schema] of mergeFields(conditional, either))
    if (!fields.has(name)) fields.set(name, schema);
  return {
    fields,
    required: [...new Set(parts.flatMap((part) => part.required))],
    notes: parts.flatMap((part) => part.notes),
  };
}

/** @param hasOthers The object may have fields that no branch names. */
function shapeOfUnion(branches: readonly JsonValue[], hasOthers: boolean): Shape | undefined {
  const forms = branches.flatMap((branch) => {
    const shape = shapeOf(branch);
    return shape ? { ...shape, line: describeForm(shape, branch) } : [];
  });
  const [first] = forms;
  if (!first || forms.length === 1) return first;
  const subject = hasOthers ? "Beside their other fields, the arguments" : "The arguments";
  const lines = forms.map(({ line }) => `- ${line}`);
  return {
    fields: mergeFields(forms, either),
    required: first.required.filter((name) => forms.every(({ required }) => required.includes(name))),
    notes: [[`${subject} take one of these forms, where ? marks an optional field:`, ...lines].join("\n")],
  };
}

/** Such as `{ action: "close", id, reason? }`. */
function describeForm({ fields, required, notes }: Shape, branch: JsonValue): string {
  const names = [...new Set([...fields.keys(), ...required])].map((name) => {
    const values = valuesOf(fields.get(name));
    const fixed = values?.length === 1 ? `: ${JSON.stringify(values[0])}` : "";
    return `${name}${required.includes(name) ? "" : "?"}${fixed}`;
  });
  const about = isJsonObject(branch) && typeof branch.description === "string" ? [branch.description] : [];
  return [`{ ${names.join(", ")} }`, ...about, ...notes].join(" ").replaceAll("\n", "\n  ");
}

function mergeFields(shapes: readonly Shape[], merge: (schemas: JsonValue[]) => JsonValue) {
  const byName = new Map<string, Map<string, JsonValue>>();
  for (const [name, schema] of shapes.flatMap(({ fields }) => [...fields]))
    byName.set(name, (byName.get(name) ?? new Map()).set(JSON.stringify(schema), schema));
  return new Map([...byName].map(([name, distinct]) => [name, merge([...distinct.values()])]));
}

/** One schema for what two ask together. The second one's wording wins. */
function both(first: JsonValue, second: JsonValue): JsonValue {
  if (!isJsonObject(first) || !isJsonObject(second)) return { allOf: [first, second] };
  const clashes = fieldsOf(without(second, "title", "description", "default")).some(
    ([keyword, value]) => keyword in first && !isDeepStrictEqual(first[keyword], value),
  );
  return clashes ? { allOf: [first, second] } : { ...first, ...second };
}

/** One schema for what any of several takes. The values of a discriminator become an `enum`. */
function either(schemas: JsonValue[]): JsonValue {
  const [rest, ...others] = schemas.map((schema) =>
    valuesOf(schema) ? without(schema, "const", "enum") : null,
  );
  if (others.length === 0) return schemas[0] as JsonValue;
  if (!rest || others.some((other) => !isDeepStrictEqual(other, rest))) return { anyOf: schemas };
  return { ...rest, enum: [...new Set(schemas.flatMap((schema) => valuesOf(schema) ?? []))] };
}

function valuesOf(schema: JsonValue | undefined): readonly JsonValue[] | undefined {
  if (!isJsonObject(schema)) return undefined;
  return schema.const !== undefined ? [schema.const] : Array.isArray(schema.enum) ? schema.enum : undefined;
}

/** The schema of one value, as far as that is an object. */
function exactly(value: JsonValue): JsonValue {
  const fields = fieldsOf(value).map(([name, part]) => [name, { const: part }] as const);
  return isJsonObject(value) && { properties: Object.fromEntries(fields), required: Object.keys(value) };
}

function without(node: JsonValue, ...keywords: string[]): JsonObject {
  return Object.fromEntries(fieldsOf(node).filter(([keyword]) => !keywords.includes(keyword)));
}
