import { readTree } from "@keelson/core/read";
import { expect, test } from "vitest";
import { branch, CONTEXT, response, said, stored } from "./states.ts";

const user = (content) => said({ role: "user", content });
const answer = (...content) => said({ role: "assistant", content });
const [call] = response("pay").content;
const thought = { type: "thinking", thinking: "Hm" };

test.each([
  ["text, on one line", user(" Pay\n\n the\tbill "), "Pay the bill"],
  ["long text", user("x".repeat(161)), "x".repeat(160)],
  ["text that is cut within a character", user(`${"x".repeat(159)}😀`), `${"x".repeat(159)}\ufffd`],
  ["an image", user([{ type: "image" }]), ""],
  ["an answer with a call", answer({ type: "text", text: "Paying" }, call), "Paying"],
  ["a call alone", answer(thought, call), "Calls pay"],
  ["a thought alone", answer(thought), ""],
  ["a custom entry", { type: "custom", customType: "note" }, "note"],
  ["a summary", { type: "branch_summary", summary: "Paid" }, "Paid"],
])("the preview of %s", async (_, entry, preview) => {
  const [node] = await readTree(await stored([], branch({ entry })), {}, CONTEXT);
  expect(node.summary).toBe(preview);
});
