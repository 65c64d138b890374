import { unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { world } from "../support.ts";

const fenced = (text, language = "json") => `\`\`\`${language}\n${text}\n\`\`\``;

/** How a run that wants any JSON ends, if the model only ever gives this answer. */
async function outcomeOf(answer) {
  const { harness } = await world().open(() => answer);
  return unwrap(await harness.prompt({ prompt: "Go", output: {} }));
}

test.each([
  "\n <think>[2]</think> [1] ",
  " <answer>[1]</answer>\n",
  "<THINKING>[2]</thinking><reflection>[3]</reflection>\n<ANSWER>[1]</ANSWER>",
  '<seed:think effort="very low" n="">[2]</seed:think>[1]',
  "[THINK][2][/THINK][1]",
  "◁think▷[2]◁/think▷[1]",
  "The template wrote the opening tag. [2]</think>\n[1]",
  'Perhaps {"a": 2}</think><analysis>[3]</analysis>[1]',
  fenced("[1]"),
  fenced("[1]", ""),
  `Here it is:\n${fenced("[1]", "JSON")}\nAnything else?`,
  "```json\r\n[1]\r\n```",
  `<think>\n${fenced("[2]")}\n</think>\n${fenced("[1]")}`,
  `Perhaps\n${fenced("[2]")}\n</think>\n[1]`,
])("the JSON in %j is found", async (answer) => {
  expect((await outcomeOf(answer)).output).toEqual([1]);
});

test.each(['["</think>"]', fenced('["</think>"]')])("a tag within the JSON of %j is data", async (answer) => {
  expect((await outcomeOf(answer)).output).toEqual(["</think>"]);
});

test.each([
  ["<think>[1]", "Its reasoning in <think> has no end, so no answer follows it."],
  ["<think>[2]</analysis>[1]", "Its reasoning in <think> has no end, so no answer follows it."],
  [
    `Well. <THINK>\n${fenced("[1]")}`,
    "Its JSON may be a draft within its reasoning. End the reasoning, and then answer.",
  ],
  [
    `${fenced("[1]")}\n<think>Or not`,
    "Its JSON may be a draft within its reasoning. End the reasoning, and then answer.",
  ],
  ['{"note": "</think> [1]', "JSON"],
  ['{ "note": "</THINK> [1]', "JSON"],
  ["Not <answer>[1]</answer>", "JSON"],
  ["<answer>[1]</answer> or not", "JSON"],
])("%j is no answer", async (answer, why) => {
  expect((await outcomeOf(answer)).error).toEqual({
    code: "invalid_output",
    message: expect.stringContaining(why),
  });
});
