import { toToolOutcome } from "@keelson/runtime";
import { expect, test } from "vitest";

const says = (text, more) => ({ content: [{ type: "text", text }], isError: false, ...more });
const IMAGE = { type: "image", data: "AAAA", mimeType: "image/png" };

test.each([
  [undefined, says("")],
  ["Paid", says("Paid")],
  [{ content: "Paid" }, says("Paid")],
  [{ content: [IMAGE] }, { content: [IMAGE], isError: false }],
  [
    { content: "No", isError: true, terminate: true, details: [1] },
    says("No", { isError: true, terminate: true, details: [1] }),
  ],
  [{ content: "Paid", isError: false, terminate: false }, says("Paid")],
  [{ content: "[1]", json: true }, says("[1]", { json: true })],
  [
    { content: "Paid", usage: { input: 2 } },
    says("Paid", { usage: expect.objectContaining({ input: 2, output: 0 }) }),
  ],
])("%j is a tool's result", (returned, outcome) => {
  expect(toToolOutcome(returned)).toEqual(outcome);
});

test.each([
  [null],
  [0],
  [["a"]],
  [{ isError: true }],
  [{ content: 7 }],
  [{ content: ["a"] }],
  [{ content: "Text of a file", path: "a.txt" }],
  [{ content: "Not JSON", json: true }],
  [{ content: "[1]", json: "yes" }],
])("%j is data, and is shown as JSON", (returned) => {
  expect(toToolOutcome(returned)).toEqual(says(JSON.stringify(returned), { json: true }));
});

test("an error that is returned is an error result", () => {
  expect(toToolOutcome(new Error("Declined"))).toEqual(
    says(expect.stringContaining("Declined"), { isError: true }),
  );
});
