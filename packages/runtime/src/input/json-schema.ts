import { isDeepStrictEqual } from "node:util";
import { dereference, type Schema, validate } from "@cfworker/json-schema";
import { errorMessage, InvalidInput, isJsonObject, type JsonObject, type JsonValue } from "@keelson/session";
import { unicodePattern } from "./patterns.ts";

/** The keywords that hold a schema or a list of schemas, and those that hold schemas by name. */
const HOLDERS = new Set(
  `allOf anyOf oneOf not if then else items prefixItems additionalItems unevaluatedItems contains
   additionalProperties unevaluatedProperties propertyNames`.split(/\s+/),
);
const MAPS = new Set(["properties", "patternProperties", "dependentSchemas", "dependencies"]);

/** A JSON Schema whose references are resolved. It coerces nothing. */
export class LinkedSchema {
  /** The validator annotates its schema, so this is a copy. */
  readonly root: JsonObject;
  readonly #lookup: Record<string, Schema | boolean> = Object.create(null);
  readonly #ambiguous = new Set<string>();

  constructor(json: JsonObject) {
    this.root = copyOf(json);
    // The library throws at an id that it meets twice: that of a type which is used twice, or an `id` in two examples.
    // That matters only to a reference, so the library is not let see what it has found.
    const set = (_: object, uri: string, schema: Schema) => {
      if (uri in this.#lookup && !isDeepStrictEqual(this.#lookup[uri], schema)) this.#ambiguous.add(uri);
      return Reflect.set(this.#lookup, uri, schema);
    };
    dereference(this.root as Schema, new Proxy({}, { set }));
  }

  /**
   * Readies a schema for `validate`.
   * @throws Error for a pattern or a reference that would fail each value that met it.
   */
  static forValidation(json: JsonObject): LinkedSchema {
    const linked = new LinkedSchema(json);
    const reached = new Set<JsonValue | undefined>([linked.root]);
    for (const node of reached) {
      if (!isJsonObject(node)) continue;
      const { pattern, patternProperties } = node;
      if (typeof pattern === "string") Object.assign(node, { pattern: unicodePattern(pattern) });
      if (isJsonObject(patternProperties)) {
        const fields = Object.entries(patternProperties).map(([key, part]) => [unicodePattern(key), part]);
        Object.assign(node, { patternProperties: Object.fromEntries(fields) });
      }
      reached.add(linked.target(node));
      mapSubschemas(node, (part) => reached.add(part) && part);
    }
    return linked;
  }

  /**
   * What a part of `root` refers to, if it has a `$ref`.
   * @throws Error if that is not in this schema.
   */
  target(node: JsonObject): JsonValue | undefined {
    if (typeof node.$ref !== "string") return undefined;
    const uri = (node as Schema).__absolute_ref__ ?? node.$ref;
    // Some generators give each definition an `id`, and still mean a pointer within it to start from the root.
    const found = this.#lookup[uri] ?? this.#lookup[`${(this.root as Schema).__absolute_uri__}${node.$ref}`];
    if (found === undefined) throw new Error(`it refers to ${node.$ref}, which it does not hold`);
    if (this.#ambiguous.has(uri)) throw new Error(`it refers to ${node.$ref}, which names two schemas`);
    this.#lookup[uri] = found;
    return found as JsonValue;
  }

  /** @param node A part of `root`. */
  validate(value: unknown, node: JsonValue = this.root) {
    return validate(value, node as Schema, "2020-12", this.#lookup);
  }
}

export function unusableSchema(what: string, cause: unknown): InvalidInput {
  return new InvalidInput(
    `${what} cannot be used as JSON Schema (${errorMessage(cause)}). Pass one whole schema, of JSON types only.`,
    { cause },
  );
}

/** A schema with `change` applied to each one directly within it. Definitions and data, such as a default, are not. */
export function mapSubschemas(
  node: JsonObject,
  change: (part: JsonValue, keyword: string) => JsonValue,
): JsonObject {
  return mapFields(node, (held, keyword) => {
    const each = (parts: JsonValue) =>
      Array.isArray(parts) ? parts.map((part) => change(part, keyword)) : change(parts, keyword);
    if (MAPS.has(keyword) && isJsonObject(held)) return mapFields(held, each);
    return HOLDERS.has(keyword) ? each(held) : held;
  });
}

/** The items of a keyword that should hold a list. */
export function listOf(held: JsonValue | undefined): readonly JsonValue[] {
  return Array.isArray(held) ? held : [];
}

/** The fields of a keyword that should hold an object. */
export function fieldsOf(held: JsonValue | undefined): [string, JsonValue][] {
  return isJsonObject(held) ? (Object.entries(held) as [string, JsonValue][]) : [];
}

export function copyOf<T>(json: T): T {
  return json === undefined ? json : JSON.parse(JSON.stringify(json));
}

function mapFields(object: JsonObject, change: (value: JsonValue, key: string) => JsonValue): JsonObject {
  return Object.fromEntries(fieldsOf(object).map(([key, value]) => [key, change(value, key)]));
}
