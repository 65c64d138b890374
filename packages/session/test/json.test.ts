import { toJson } from "@keelson/session";
import { expect, test } from "vitest";

const nested = (depth: number): unknown => (depth === 0 ? 1 : [nested(depth - 1)]);

test.each([
  ["plain data", { a: [1, "", "text", null, true, { b: 0.5 }], 2: "ordered first" }],
  ["a negative zero", { a: -0 }],
  ["what JSON leaves out", { a: undefined, b: () => {}, c: [undefined], d: new Array(2) }],
  ["a toJSON method", { a: new Date(0), b: { toJSON: () => "b" } }],
  ["a field named __proto__", JSON.parse('{ "__proto__": { "a": 1 } }')],
  ["an object with no prototype", Object.assign(Object.create(null), { a: 1 })],
  ["half of a surrogate pair", ["\ud800"]],
  ["the deepest data", nested(256)],
])("toJson copies %s as it would read back", (_, data) => {
  const copy = toJson(data, "It");
  expect(copy).toStrictEqual(JSON.parse(JSON.stringify(data)));
  expect(JSON.stringify(copy)).toBe(JSON.stringify(data));
  expect([copy, ...Object.values(copy)].every(Object.isFrozen)).toBe(true);
  expect(Object.isFrozen(data)).toBe(false);
});

test("toJson refuses data that is too deep, circular or lossy", () => {
  const circular: unknown[] = [];
  circular.push(circular, circular);
  for (const data of [nested(257), circular, { a: Number.NaN }, { a: new Map() }])
    expect(() => toJson(data, "It")).toThrow(/^It (is nested|cannot be stored)/);
});
