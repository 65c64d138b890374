import { compileSchema } from "@keelson/runtime";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { refusalOf } from "../config/support.ts";

const object = (properties, more) => ({ type: "object", properties, ...more });
const [string, integer, number] = ["string", "integer", "number"].map((type) => ({ type }));
const compile = (schema) => compileSchema(schema, "It");
const unusable = (why) =>
  `InvalidInput: It cannot be used as JSON Schema (${why}). Pass one whole schema, of JSON types only.`;

/** A Standard Schema of this JSON Schema, which finds these issues in any value. */
const standard = (json, issues) => ({
  "~standard": {
    validate: async () => ({ issues }),
    jsonSchema: { input: ({ target }) => ({ ...json, $schema: "dialect", title: target }) },
  },
});

/** What a model must have meant by a value that a schema refuses. */
async function meaning(schema, value) {
  const compiled = compile(schema);
  return compiled.reread(value, (await compiled.parse(value)).slips);
}

describe("a schema", () => {
  test.each([
    [{ a: string }, 'it has no "type"; fields belong in { type: "object", properties }'],
    [object({ a: z.string() }), '"a" is a Zod schema or the like, which belongs inside z.object()'],
    [{ "~standard": { vendor: "old" } }, "this old schema cannot emit it, as Zod 4.2 and later can"],
    [
      { ...string, pattern: "(" },
      "the pattern ( is not a regular expression of JavaScript's; rewrite or remove it",
    ],
  ])("that cannot be used says why: case %#", async (schema, why) => {
    expect(await refusalOf(() => compile(schema))).toBe(unusable(why));
  });

  test.each([
    { $schema: "dialect" },
    { title: "A", not: string },
    { const: 1 },
    { enum: [1] },
    { items: string },
    { oneOf: [string] },
  ])("needs no type: %j", (schema) => {
    expect(compile(schema).json).toEqual(schema);
  });

  test("that is code is asked for draft 2020-12", () => {
    expect(compile(standard(string)).json).toEqual({ ...string, title: "draft-2020-12" });
  });

  test("that is code is compiled once, unless it has a default, which could be one session's", () => {
    const [plain, withDefault] = [z.string(), z.string().default("a")];
    expect(compile(plain)).toBe(compile(plain));
    expect(compile(withDefault)).not.toBe(compile(withDefault));
  });

  test("that is code tells its first eight problems, each with its place", async () => {
    const issues = [
      { message: "All" },
      ...[..."bcdefghi"].map((key) => ({ path: [{ key }, 0], message: "No" })),
    ];
    expect((await compile(standard({}, issues)).parse({})).error).toBe(
      "/: All; /b/0: No; /c/0: No; /d/0: No; /e/0: No; /f/0: No; /g/0: No; /h/0: No",
    );
  });

  test("that is data tells only its most exact problems, each with its place", () => {
    const { parse } = compile(object({ a: object({ b: string }) }, { required: ["c"] }));
    expect(parse({ a: { b: 1 } }).error).toBe(
      '/: Instance does not have required property "c". /a/b: Instance type "number" is invalid. Expected "string".',
    );
  });
});

test.each([
  [String.raw`^\_[\p{Lu}-z]$`, ["_É", "_-", "_z"], ["_y"]],
  [String.raw`^\_[a-c\d-]$`, ["_b", "_-"], ["_d"]],
  [String.raw`^\_[\]a]{2}b{10,}c{1,10}$`, ["_]abbbbbbbbbbc"], ["_]abc"]],
  [String.raw`^\_\x41\u0042\cJ\u{43}$`, ["_AB\nC"], ["_x41B\nC"]],
  [String.raw`^\_[\x41-\x43\u0045-\u0047]$`, ["_B", "_F"], ["_D", "_x"]],
  [String.raw`^\_(?<quote>')a\Bb\k<quote>\z`, ["_'ab'"], ["_'ab'z"]],
  [String.raw`^\011\01\_$`, ["\t\x01_"], ["11_"]],
  [String.raw`^\_\P{Lu}\b`, ["_a"], ["_A", "_ab"]],
])("the pattern %s keeps its meaning when it is respelt", (pattern, good, bad) => {
  const { parse } = compile({ ...string, pattern });
  expect([...good, ...bad].filter((text) => parse(text).ok)).toEqual(good);
});

describe("a value in quotes", () => {
  test.each([
    ["1.5", 1.5],
    ["1.50", 1.5],
    ["0.500", 0.5],
    ["1.505", 1.505],
    ["1.5000", 1.5],
    ["1000.500", 1000.5],
    ["-12", -12],
    ["1.5E3", 1500],
    ["9007199254740991", Number.MAX_SAFE_INTEGER],
    ["9007199254740992", undefined],
    ["0.10000000000000000001", undefined],
    ["1e-400", undefined],
    ["1.500", undefined],
    [" -123.000 ", undefined],
    ["True", true],
    ["False", false],
    ["null", null],
    ['"1"', undefined],
    ['{"a" : [1, "9007199254740993"], "b\\"c": {"a": 2}}', { a: [1, "9007199254740993"], 'b"c': { a: 2 } }],
    ['{"a": 1, "a": 2}', undefined],
    ["[1, 9007199254740993]", undefined],
  ])("%j is read as %j", async (text, meant) => {
    expect(await meaning({ not: string }, text)).toEqual(meant);
  });

  const conditional = {
    type: "object",
    if: { required: ["a"] },
    // biome-ignore lint/suspicious/noThenProperty: it is a keyword of JSON Schema.
    then: object({ n: integer }),
    else: object({ n: { type: "boolean" } }),
  };
  const either = (text) => ({ anyOf: [integer, { ...string, ...text }] });

  test.each([
    [conditional, { a: 0, n: "1" }, { a: 0, n: 1 }],
    [conditional, { n: "true" }, { n: true }],
    [conditional, { n: "1" }, undefined],
    [{ items: [string, integer], additionalItems: number }, ["1", "2", "3"], ["1", 2, 3]],
    [{ prefixItems: [string], items: integer }, ["1", "2"], ["1", 2]],
    [object({ a: string }, { additionalProperties: integer }), { a: "1", b: "2" }, { a: "1", b: 2 }],
    [{ allOf: [object({ a: integer }), object({ b: integer })] }, { a: "1", b: "2" }, { a: 1, b: 2 }],
    [{ oneOf: [object({ a: integer }), string] }, { a: "1" }, { a: 1 }],
    [{ anyOf: [object({ a: integer }), object({ a: number })] }, { a: "1" }, { a: 1 }],
    [{ anyOf: [object({ a: integer }), object({ b: integer })] }, { a: "1", b: "2" }, undefined],
    [object({ a: integer }, { required: ["b"] }), { a: "1" }, undefined],
    [object({ a: integer, b: integer }), { a: "1", b: null }, undefined],
    [object({ a: integer }), { a: 1 }, undefined],
    [object({ a: either({ minLength: 3 }) }), { a: "1" }, undefined],
    [either({ enum: ["all"] }), "1", 1],
    [either({ const: "all" }), "1", 1],
  ])("is read where the whole has one reading that fits: case %#", async (schema, given, meant) => {
    expect(await meaning(schema, given)).toEqual(meant);
  });

  const [a, b] = [{ path: ["in", "a"] }, { path: ["in", "b"] }];
  const union = { path: ["in"], code: "invalid_union" };

  test.each([
    ["an issue with no code", [a], { a: 1, b: "2" }],
    ["two issues", [a, { ...b, code: "invalid_type" }], { a: 1, b: 2 }],
    ["an issue about a value that was understood", [{ ...a, code: "too_small" }], undefined],
    ["an issue with no place", [{}], undefined],
    [
      "a union of Zod 4",
      [{ ...union, errors: [[{ path: ["a"] }, { path: ["c"] }], [{ path: ["b"] }]] }],
      { a: "1", b: 2 },
    ],
    ["a union of Zod 3", [{ ...union, unionErrors: [{ issues: [b] }, { issues: [a] }] }], { a: "1", b: 2 }],
  ])("is read only where a schema that is code did not understand it: %s", async (_, issues, meant) => {
    const schema = standard(object({ in: object({ a: integer, b: integer }) }), issues);
    expect(await meaning(schema, { in: { a: "1", b: "2" } })).toEqual(meant && { in: meant });
  });
});
