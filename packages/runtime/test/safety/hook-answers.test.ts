// What a handler may answer, what that does, and what the developer is told of an answer that is refused.

import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { HOOKS, withPayload } from "../observe/helpers.ts";
import { calls, lines, tool, world } from "../support.ts";

const fail = () => {
  throw new Error("Broke.");
};

/** A harness with these handlers of one hook. `errors` has each failure of theirs. */
async function hooked(name, handlers, script = [calls("t"), "Done", "Notes"], options = {}) {
  const models = withPayload(scriptedModels(script));
  const { harness } = await world().open(models, { tools: [tool("t", () => "Raw")], ...options });
  const errors = [];
  harness.events.on("handler_error", ({ handler, error }) => void errors.push(`${handler}: ${error}`));
  for (const handler of handlers) harness.hooks.on(name, handler);
  return { harness, models, errors };
}

async function resultAfter(name, handlers, options) {
  const { harness, models } = await hooked(name, handlers, undefined, options);
  await harness.prompt("Go");
  const result = models.requests[1].messages.at(-1);
  return { text: messageText(result), isError: result.isError };
}

const undefinedField = (field) =>
  `Its answer's ${field} is undefined. Give it a value, or leave the field out.`;

test.each([
  ["before_drive", true, "Its answer is not a plain object. Return nothing."],
  ["before_run", ["Hi"], "Its answer is not a plain object. Return nothing, or an object with messages."],
  [
    "before_tool",
    { deny: true },
    'Its answer has the field "deny". Return nothing, or an object with args or block.',
  ],
  [
    "before_tool",
    { toolName: "u" },
    'Its answer has the field "toolName". Return nothing, or an object with args or block.',
  ],
  ["before_tool", { args: [] }, "The arguments must be an object."],
  ["transform_context", { messages: undefined }, undefinedField("messages")],
  ["transform_context", { systemPrompt: 7 }, "The system prompt must be a string."],
  ["before_payload", { payload: undefined }, undefinedField("payload")],
  ["before_payload", { payload: null }, "Its payload is empty. Return the whole payload, or nothing."],
  ["after_response", { message: undefined }, undefinedField("message")],
  ["after_tool", { content: undefined }, undefinedField("content")],
  ["after_tool", { content: { a: 1 } }, "Its content must be text, or an array of text and image blocks."],
  ["after_tool", { json: true }, "It sets json, so its content must be the JSON text of a value."],
  ["before_compaction", { summary: " \n" }, "Its summary is blank. Return one, or nothing."],
])("%s may not answer %o", async (name, answer, why) => {
  const { harness, errors } = await hooked(name, [() => answer]);
  // Only a failure of before_drive rejects its caller.
  await harness.prompt("Go").catch((error) => expect([name, error.message]).toEqual(["before_drive", why]));
  if (name === "before_compaction") await harness.compact();
  expect(errors).toEqual([`${name}: ${why}`]);
});

const SUMMARY_HOOKS = ["before_compaction", "before_navigation"];
const TURN_HOOKS = HOOKS.filter((name) => !SUMMARY_HOOKS.includes(name));

test.each(TURN_HOOKS)(
  "an empty answer of %s changes nothing, and the next handler is asked",
  async (name) => {
    let asked = false;
    const last = () => {
      asked = true;
    };
    const handlers = [() => null, () => ({}), () => ({ other: undefined }), last];
    const { harness, models, errors } = await hooked(name, handlers, undefined, { systemPrompt: "Be brief" });
    expect(messageText(unwrap(await harness.prompt("Go")).finalMessage)).toBe("Done");
    const { systemPrompt, messages } = models.requests[1];
    expect([systemPrompt, ...lines(messages)]).toEqual([
      "Be brief",
      "user: Go",
      "assistant: ",
      "toolResult: Raw",
    ]);
    expect([errors, asked, models.sent]).toEqual([[], true, [{ wire: true }, { wire: true }]]);
  },
);

test.each([
  ["before_run", "The before_run hook failed: Broke"],
  [
    "after_response",
    "The after_response hook failed, so the response was withheld. The handler_error event has the cause",
  ],
])("a run that %s fails says how to go on", async (name, problem) => {
  const { harness } = await hooked(name, [fail]);
  expect(unwrap(await harness.prompt("Go")).error).toEqual({
    code: "hook_failed",
    message: `${problem}. Mend the hook, then call continue().`,
  });
});

test("before_run is shown a stopped prompt again, but nothing that has had its answer", async () => {
  const shown = [];
  const guard = ({ prompt }) => {
    shown.push(prompt.map(messageText));
    if (shown.length === 2) fail();
  };
  const { harness } = await hooked("before_run", [guard], () => "Done");
  for (const prompt of ["One", "Two", "Three", "Four"]) {
    await harness.appendCustomEntry("note", "No message");
    await harness.prompt(prompt);
  }
  expect(shown).toEqual([["One"], ["Two"], ["Two", "Three"], ["Four"]]);
});

test("a deferred response that after_response withholds is cancelled at the provider", async () => {
  const { harness, models } = await hooked("after_response", [fail], [{ deferred: "job" }]);
  expect(unwrap(await harness.prompt("Go")).error.code).toBe("hook_failed");
  expect(models.cancelled.map(({ id }) => id)).toEqual(["job"]);
});

describe("before_tool", () => {
  test.each([
    ["a reason", () => ({ block: "Too dear" }), "The call was blocked: Too dear"],
    ["an empty reason", () => ({ block: "" }), "The call was blocked."],
    ["a throw", fail, "The call was blocked, because a check of it failed."],
  ])("blocks a call by %s, and no later handler undoes that", async (_, handler, why) => {
    expect(await resultAfter("before_tool", [handler, () => ({ block: "Later" })])).toEqual({
      text: `The tool did not run. ${why}`,
      isError: true,
    });
  });

  test("cannot give a tool arguments that its schema refuses", async () => {
    const tools = [tool("t", () => "Raw", { parameters: z.object({ n: z.number().optional() }) })];
    const { text } = await resultAfter("before_tool", [() => ({ args: { n: "many" } })], { tools });
    expect(text).toMatch(/^The tool did not run\. A hook gave it arguments that are not valid\. .*number/s);
  });
});

test.each([
  [{ content: "Clean" }, { text: "Clean", isError: false }],
  [{ content: [{ type: "text", text: "Clean" }] }, { text: "Clean", isError: false }],
  [{ isError: true }, { text: "Raw", isError: true }],
  [
    { content: "[1]", json: true },
    { text: "[1]", isError: false },
  ],
])("after_tool's answer %j changes only what it names", async (answer, result) => {
  expect(await resultAfter("after_tool", [() => answer, () => ({})])).toEqual(result);
});
