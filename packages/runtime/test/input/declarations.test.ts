import { expect, test } from "vitest";
import { tool, world } from "../support.ts";

const object = (properties, more) => ({ type: "object", properties, ...more });
const [string, integer] = [{ type: "string" }, { type: "integer" }];
const both = (first, second) => ({ allOf: [object({ a: first }), object({ a: second })] });
const either = (...schemas) => ({ anyOf: schemas.map((a) => object({ a })) });
const FORMS = "take one of these forms, where ? marks an optional field:";

/** What the model is shown of a tool. */
async function declared(parameters, more) {
  const { harness, models } = await world().open(["Done"], {
    tools: [tool("take", () => "", { parameters, ...more })],
  });
  await harness.prompt("Go");
  return models.requests[0].tools[0];
}

test.each([
  ["a schema of true", object({ a: true }), true],
  [
    "two parts that agree",
    both({ ...string, minLength: 1 }, { ...string, maxLength: 2 }),
    { ...string, minLength: 1, maxLength: 2 },
  ],
  [
    "two parts that clash",
    both({ ...string, minLength: 1 }, { ...string, minLength: 2 }),
    {
      allOf: [
        { ...string, minLength: 1 },
        { ...string, minLength: 2 },
      ],
    },
  ],
  [
    "two wordings",
    both({ title: "A", description: "A", default: "A" }, { title: "B", description: "B", default: "B" }),
    { title: "B", description: "B", default: "B" },
  ],
  ["a first part of true", both(true, string), { allOf: [true, string] }],
  ["a second part of false", both(string, false), { allOf: [string, false] }],
  [
    "branches of fixed values",
    either({ enum: [1, 2] }, { const: 2 }, { const: null }),
    { enum: [1, 2, null] },
  ],
  [
    "branches of fixed values of two types",
    either({ ...integer, const: 1 }, { ...integer, const: 2 }, { ...string, const: "a" }),
    {
      anyOf: [
        { ...integer, const: 1 },
        { ...integer, const: 2 },
        { ...string, const: "a" },
      ],
    },
  ],
  ["a list or null", object({ a: { type: ["array", "null"] } }), { type: ["array", "null"], items: {} }],
  ["a pattern that any engine reads", object({ a: { pattern: "(?<=a)b" } }), { pattern: "(?<=a)b" }],
  [
    "a pattern with a named group",
    object({ a: { description: "Id.", pattern: "(?<n>a)" } }),
    { description: "Id. Must match (?<n>a)" },
  ],
  [
    "names that any engine reads",
    object({ a: { patternProperties: { "^a": string } } }),
    { patternProperties: { "^a": string } },
  ],
  [
    "names that only JavaScript reads",
    object({ a: { patternProperties: { "\\p{L}": true } } }),
    { description: 'Its fields, by the pattern of their names: {"\\\\p{L}":true}' },
  ],
  [
    "a reference to an anchor",
    object({ a: { $ref: "#text" } }, { $defs: { text: { ...string, $anchor: "text" } } }),
    string,
  ],
])("a field with %s is shown as one schema", async (_, schema, a) => {
  expect((await declared(schema)).parameters).toEqual(object({ a }));
});

test("the fields of a condition's branches are offered, and not required", async () => {
  const condition = {
    if: { required: ["a"] },
    // biome-ignore lint/suspicious/noThenProperty: it is a keyword of JSON Schema.
    then: object({ a: { minLength: 1 }, b: string }, { required: ["b"] }),
    else: object({ b: integer, c: string }),
  };
  expect((await declared(object({ a: string }, condition))).parameters).toEqual(
    object({ a: string, b: { anyOf: [string, integer] }, c: string }, condition),
  );
});

test("fixed objects are forms of the arguments", async () => {
  expect(await declared({ enum: [{ a: 1 }, { a: 2, b: 3 }, "other"] })).toEqual({
    name: "take",
    description: `take\n\nThe arguments ${FORMS}\n- { a: 1 }\n- { a: 2, b: 3 }`,
    parameters: object({ a: { enum: [1, 2] }, b: { const: 3 } }, { required: ["a"] }),
  });
});

test("a form is told with its own description and forms, and what spoke of other fields is left out", async () => {
  const inner = { description: "By post.", oneOf: [object({ a: { enum: [1, 2] } }), object({ b: string })] };
  const schema = {
    allOf: [true],
    anyOf: [inner, object({ c: string }), false],
    unevaluatedProperties: false,
  };
  expect(await declared(schema, { description: undefined, portOptions: { strict: true } })).toEqual({
    name: "take",
    description: [
      `Beside their other fields, the arguments ${FORMS}`,
      `- { a?, b? } By post. The arguments ${FORMS}`,
      "  - { a? }",
      "  - { b? }",
      "- { c? }",
    ].join("\n"),
    parameters: object({ a: { enum: [1, 2] }, b: string, c: string }),
    portOptions: { strict: true },
  });
});

test("tools that share a schema are each declared as they are", async () => {
  const parameters = object({});
  for (const more of [{}, { description: "Other" }, { description: "Other", portOptions: { strict: true } }])
    expect(await declared(parameters, more)).toEqual({
      name: "take",
      description: "take",
      parameters,
      ...more,
    });
});
