import {
  err,
  errorMessage,
  InvalidInput,
  type JsonObject,
  type JsonValue,
  ok,
  type Result,
  toJson,
} from "@keelson/session";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import type { Static } from "typebox";
import { copyOf, LinkedSchema, unusableSchema } from "./json-schema.ts";
import { pathOf, slipPlaces } from "./slip-places.ts";
import { type Path, readSlips } from "./slips.ts";

/** JSON Schema, a TypeBox type, or a Standard Schema that can emit JSON Schema (such as Zod 4). */
export type Schema = object;

/** The type of the values that a schema accepts. */
export type Infer<S extends Schema> = S extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<S>
  : S extends { static: infer TypeBox0 }
    ? TypeBox0
    : Static<S>;

/** A value as a schema parses it, or what is wrong with it. A schema that is code also says where it may have slips. */
export type Parsed = Result<unknown, string> & { readonly slips?: readonly Path[] };

/** A schema that is ready to use. */
export interface CompiledSchema {
  /** The schema as JSON Schema. */
  readonly json: JsonObject;
  /** The same, made anew, so that a default which is a function has a new value in it. */
  emit(): JsonObject;
  /** The caller's own copy of the value as the schema parses it, or what is wrong with it. */
  parse(value: unknown): Parsed | Promise<Parsed>;
  /** The same, for a schema that is only data and so runs no code of the application's. */
  readonly parseNow?: (value: unknown) => Result<unknown, string>;
  /** What a model must have meant by a value that `parse` refused, if there is one reading. That has yet to be parsed. */
  reread(value: JsonValue, slips?: readonly Path[]): JsonValue | undefined;
}

const MAX_PROBLEMS = 8;
/** The keywords that can say what a value is in place of `type`. */
const SHAPES = ["properties", "items", "$ref", "anyOf", "oneOf", "allOf", "not", "enum", "const"];

/**
 * By a Standard Schema, so that a host does not compile it for each session, and by its JSON. Stored state holds the JSON
 * alone, and for as long as this process has that very object, it finds the code too.
 */
const standards = new WeakMap<object, CompiledSchema>();

/** @throws InvalidInput if `schema` is none of the three kinds. */
export function compileSchema(schema: Schema, what: string): CompiledSchema {
  if (Object(schema) !== schema) throw new InvalidInput(`${what} must be JSON Schema, TypeBox or Zod 4.`);
  const known = standards.get(schema);
  if (known) return known;
  try {
    if ("~standard" in schema) {
      const compiled = compileStandard(schema as StandardSchemaV1 & StandardJSONSchemaV1, what);
      standards.set(compiled.json, compiled);
      // A default can be a function, whose value for one session is not for another to see.
      if (!JSON.stringify(compiled.json).includes('"default":')) standards.set(schema, compiled);
      return compiled;
    }
    checkPlain(schema);
    const json = toJson(schema as JsonObject, what);
    const linked = LinkedSchema.forValidation(json);
    const parseNow = (value: unknown) => {
      const problems = problemsWith(value, linked);
      return problems ? err(problems) : ok(copyOf(value));
    };
    const reread = slipReader(() => linked);
    return { json, emit: () => json, reread, parseNow, parse: parseNow };
  } catch (cause) {
    throw unusableSchema(what, cause);
  }
}

/** As `parse`, where a schema that throws has refused the value. */
export async function parseOrRefuse(schema: CompiledSchema, value: unknown): Promise<Parsed> {
  try {
    return await schema.parse(value);
  } catch (error) {
    return err(errorMessage(error));
  }
}

/** A bare map of fields, or Zod inside JSON Schema, is a valid schema that checks nothing. */
function checkPlain(schema: object): void {
  JSON.stringify(schema, (key, value: unknown) => {
    if (Object(value) !== value || !("~standard" in (value as object))) return value;
    throw new Error(`"${key}" is a Zod schema or the like, which belongs inside z.object()`);
  });
  const { type } = schema as JsonObject;
  const keys = Object.keys(schema).filter((key) => key !== "$schema");
  if (
    keys.length > 0 &&
    !(typeof type === "string" || Array.isArray(type) || keys.some((key) => SHAPES.includes(key)))
  )
    throw new Error('it has no "type"; fields belong in { type: "object", properties }');
}

function compileStandard(
  { "~standard": standard }: StandardSchemaV1 & StandardJSONSchemaV1,
  what: string,
): CompiledSchema {
  if (!standard.jsonSchema)
    throw new Error(`this ${standard.vendor} schema cannot emit it, as Zod 4.2 and later can`);
  const emit = () => {
    const { $schema: _dialect, ...json } = standard.jsonSchema.input({ target: "draft-2020-12" });
    return toJson(json as JsonObject, what);
  };
  const json = emit();
  return {
    json,
    emit,
    reread: slipReader(() => LinkedSchema.forValidation(json)),
    parse(value) {
      const result = standard.validate(copyOf(value));
      return "then" in result
        ? Promise.resolve(result).then((settled) => toParsed(settled, value))
        : toParsed(result, value);
    },
  };
}

function toParsed(result: StandardSchemaV1.Result<unknown>, given: unknown): Parsed {
  if (!result.issues) return ok(result.value);
  const problems = result.issues
    .slice(0, MAX_PROBLEMS)
    .map((issue) => `/${pathOf(issue).join("/")}: ${issue.message}`);
  return { ...err(problems.join("; ")), slips: slipPlaces(result.issues, given) };
}

/** What is wrong with a JSON value, if anything is. */
function problemsWith(value: unknown, schema: LinkedSchema): string | undefined {
  const { valid, errors } = schema.validate(value);
  if (valid) return undefined;
  // An error that has a more exact one under it only repeats that one.
  const exact = errors.filter(
    ({ keywordLocation }, at) => !errors[at + 1]?.keywordLocation.startsWith(`${keywordLocation}/`),
  );
  const problems = exact.map(
    ({ instanceLocation, error }) => `${instanceLocation.slice(1) || "/"}: ${error}`,
  );
  return [...new Set(problems)].slice(0, MAX_PROBLEMS).join(" ");
}

/** `link` is called when a value is first refused, so a schema that meets no slip pays nothing for them. */
function slipReader(link: () => LinkedSchema): CompiledSchema["reread"] {
  let linked: LinkedSchema | undefined;
  return (value, slips) => {
    try {
      linked ??= link();
      return readSlips(linked, value, slips);
    } catch {
      // The reading is too deep to store, or Zod has a pattern that JSON Schema cannot hold. The refusal stands.
      return undefined;
    }
  };
}
